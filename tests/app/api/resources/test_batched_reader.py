import asyncio

from app.api.resources.batched_reader import BatchedReader


def test_batch_deduplicates_calls_without_caching():
    reads = []

    def compute_inverse(_database, number):
        reads.append(number)
        return 1 / number

    async def read_twice():
        reader = BatchedReader(None)
        results = await asyncio.gather(
            *(reader(compute_inverse, number) for number in (2, 0, 4, 2)), return_exceptions=True
        )
        return results, await reader(compute_inverse, 2)

    (half, error, quarter, same), again = asyncio.run(read_twice())
    assert (half, type(error), quarter, same, again) == (0.5, ZeroDivisionError, 0.25, 0.5, 0.5)
    assert reads == [2, 0, 4, 2]

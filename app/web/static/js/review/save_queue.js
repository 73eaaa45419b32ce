// Sends a record's revisions one at a time, in the order in which the clerk made them.

import { createIdempotencyKey, sendWithRetry } from "../api.js";

// Callbacks: onrecord(record) for each new state of the record, onretry(error), and onsettled(revision, error).
export function createSaveQueue(jobId, signal, { onrecord, onretry, onsettled }) {
  let record = null;
  let tail = Promise.resolve();
  let [pendingCount, failureCount] = [0, 0];
  let conflict = null; // The latest version conflict. It invalidates all revisions that were queued before it.

  // After a lost response the request is repeated with the same key, and the service returns the saved result.
  async function sendRevision({ path, body }) {
    const recordPath = `jobs/${jobId}/records/${record.record}`;
    const { version } = record;
    try {
      const headers = { "Idempotency-Key": createIdempotencyKey() };
      record = await sendWithRetry("POST", `${recordPath}/${path}`, {
        body: { ...body, version },
        headers,
        signal,
        onretry,
      });
      if (record.version > version + 1) conflict = new Error(`This record was changed by ${record.history.at(-1).by}.`);
    } catch (error) {
      if (error.status !== 409) throw error;
      conflict = new Error(`${error.message} It is now shown as it stands.`);
      record = await sendWithRetry("GET", recordPath, { signal, onretry });
      conflict = new Error(conflict.message); // Also covers revisions queued during the reload.
      throw conflict;
    } finally {
      if (!signal.aborted) onrecord(record);
    }
  }

  // A revision is {path, body}. Resolves to true if it was saved.
  function enqueueRevision(revision) {
    const knownConflict = conflict;
    pendingCount++;
    return (tail = tail.then(async () => {
      const error = conflict === knownConflict ? await sendRevision(revision).catch((error) => error) : conflict;
      pendingCount--;
      if (error) failureCount++;
      if (!signal.aborted) onsettled(revision, error);
      return !error;
    }));
  }

  // Resolves, once the queue is empty, to true if every revision that was pending has been saved.
  async function waitUntilEmpty() {
    const [knownFailureCount, knownConflict] = [failureCount, conflict];
    while (pendingCount) await tail;
    return failureCount === knownFailureCount && conflict === knownConflict;
  }

  return {
    enqueueRevision,
    waitUntilEmpty,
    getPendingCount: () => pendingCount,
    setRecord: (value) => (record = value), // Only while the queue is empty.
  };
}

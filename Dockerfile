FROM python:3.14-slim-trixie AS build
RUN pip install --no-cache-dir uv
WORKDIR /source
ENV UV_PROJECT_ENVIRONMENT=/opt/editrules UV_COMPILE_BYTECODE=1
COPY pyproject.toml uv.lock README.md ./
RUN uv sync --locked --no-dev --no-install-project
COPY app app
COPY editrules editrules
COPY workers workers
RUN uv sync --locked --no-dev --no-editable

FROM python:3.14-slim-trixie
RUN useradd --uid 10001 --no-create-home editrules \
    && install -d -o editrules -m 700 /var/lib/editrules /var/cache/editrules
COPY --from=build /opt/editrules /opt/editrules
ENV PATH=/opt/editrules/bin:$PATH EDITRULES_DATA_DIR=/var/lib/editrules EDITRULES_CACHE_DIR=/var/cache/editrules
USER editrules
# Compiled for this machine's processor. On another kind, a container compiles again when it first starts.
RUN python -c "from editrules.sampler.warm_up import warm_up; warm_up()" \
    && python -c "from editrules.groups.warm_up import warm_up_groups; warm_up_groups()"
EXPOSE 8000
CMD ["editrules", "serve", "--host", "0.0.0.0"]

FROM python:3.11-slim

RUN useradd --create-home --uid 1000 thalweg && install -d -o thalweg -g thalweg /data/blobs
COPY . /source
RUN pip install --no-cache-dir -c /source/constraints.txt /source && rm -r /source

USER thalweg
# The cache is for this type of processor. On another, the first jobs compile again.
RUN thalweg compile
ENTRYPOINT ["thalweg"]
CMD ["serve", "--host", "0.0.0.0"]

"""Reading rows that come in a request as an Arrow stream."""

import struct

import pyarrow as pa

from thalweg.shared.errors import Invalid
from thalweg.shared.limits import enforce
from thalweg.shared.readers.arrays import as_single_array
from thalweg.shared.readers.inline import column_names
from thalweg.shared.readers.nested import flattened

# Places of fields in Arrow's flatbuffer tables, from its Message.fbs.
_HEADER_OF_MESSAGE, _DATA_OF_DICTIONARY, _COMPRESSION_OF_BATCH = 2, 1, 3


def batch_from_stream(body: bytes) -> pa.RecordBatch:
    try:
        if any(map(_is_compressed, pa.ipc.MessageReader.open_stream(body))):
            raise Invalid("compressed_arrow", "Send the Arrow stream without compression, or upload it as a dataset.")
        table = pa.ipc.open_stream(body).read_all()
        enforce("inline_rows", len(table), f"The stream has {len(table):,} rows", "Upload them as a dataset.")
        table.validate(full=True)
        return flattened(pa.record_batch(list(map(as_single_array, table.columns)), column_names(table.column_names)))
    except (pa.ArrowException, OSError, UnicodeError, struct.error) as error:
        raise Invalid("damaged_file", f"The body is not an Arrow stream: {error}") from None


def _is_compressed(message: pa.Message) -> bool:
    """A few compressed bytes can fill the API's memory, and pyarrow tells of compression only after unpacking."""
    if message.type not in ("record batch", "dictionary"):
        return False
    metadata = message.metadata.to_pybytes()
    batch = _child(metadata, struct.unpack_from("<I", metadata)[0], _HEADER_OF_MESSAGE)
    if batch and message.type == "dictionary":
        batch = _child(metadata, batch, _DATA_OF_DICTIONARY)
    is_old = message.metadata_version < pa.MetadataVersion.V5  # which could name a compression elsewhere
    return is_old or bool(batch and _child(metadata, batch, _COMPRESSION_OF_BATCH))


def _child(flatbuffer: bytes, table: int, field: int) -> int:
    """Return where the table that a field refers to starts, or 0 if the field is not set."""
    layout = table - struct.unpack_from("<i", flatbuffer, table)[0]
    is_listed = 4 + 2 * field < struct.unpack_from("<H", flatbuffer, layout)[0]
    offset = struct.unpack_from("<H", flatbuffer, layout + 4 + 2 * field)[0] if is_listed else 0
    return int(offset and table + offset + struct.unpack_from("<I", flatbuffer, table + offset)[0])

"""Writes TensorBoard event files with tensorboardX, for tests/system/tensorboard.rs.

The argument is a JSON list with one object for each file. See `write` for the members.
"""

import json
import socket
import struct
import sys
from unittest import mock

from tensorboardX import SummaryWriter
from tensorboardX.proto.summary_pb2 import Summary
from tensorboardX.proto.tensor_pb2 import TensorProto

TENSORS = {
    "raw-float": lambda n: TensorProto(dtype="DT_FLOAT", tensor_content=struct.pack("<f", n)),
    "raw-int64": lambda n: TensorProto(dtype="DT_INT64", tensor_content=struct.pack("<q", n)),
    "floats": lambda n: TensorProto(dtype="DT_FLOAT", float_val=[n]),
    "doubles": lambda n: TensorProto(dtype="DT_DOUBLE", double_val=[n]),
}


def write(path, start_s, seconds, step=0, per_second=2, host="n1", form=None, image_bytes=0):
    """Logs a loss and the tokens seen every minute. A step has 1,000 tokens."""
    with mock.patch.object(socket, "gethostname", return_value=host):
        writer = SummaryWriter(path, filename_suffix=f".{start_s}.0")
    for second in range(0, seconds + 1, 60):
        now = step + per_second * second
        time_s = start_s + second
        values = []
        for tag, value in [("train/loss", now // 60 % 7), ("train/tokens", now * 1000)]:
            if form:
                values.append(Summary.Value(tag=tag, tensor=TENSORS[form](value)))
            else:
                writer.add_scalar(tag, value, now, walltime=time_s)
        if image_bytes and second == 60:
            image = Summary.Image(encoded_image_string=bytes(image_bytes))
            writer.file_writer.add_summary(
                Summary(value=[Summary.Value(tag="sample", image=image)]), now, time_s
            )
        if values:
            writer.file_writer.add_summary(Summary(value=values), now, time_s)
    writer.close()


def write_rows(path, start_s, rows):
    """Each row is the seconds since the start, a tag, a step and a value."""
    with mock.patch.object(socket, "gethostname", return_value="n1"):
        writer = SummaryWriter(path)
    for second, tag, step, value in rows:
        writer.add_scalar(tag, value, step, walltime=start_s + second)
    writer.close()


for file in json.loads(sys.argv[1]):
    (write_rows if "rows" in file else write)(**file)

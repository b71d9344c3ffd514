"""Other people's readers. docs/exports.md says how to install them."""

import json
import os
import shutil
import subprocess
from pathlib import Path

from tests.support.needs import missing

TOOLS = os.environ.get("RAYFLAME_TEST_TOOLS", "")
_DEBIAN_FLAMEGRAPH = "/usr/share/perl5/Devel/NYTProf"

_DECODE_PPROF = """
const {Profile} = require(process.argv[1]);
const profile = Profile.decode(require("zlib").gunzipSync(require("fs").readFileSync(0)));
const text = (index) => profile.stringTable.strings[Number(index)];
const byId = (items) => new Map(items.map((item) => [Number(item.id), item]));
const [locations, functions] = [byId(profile.location), byId(profile.function)];
console.log(JSON.stringify({
  types: profile.sampleType.map((type) => [text(type.type), text(type.unit)]),
  times: [profile.timeNanos, profile.durationNanos, profile.period].map(Number),
  samples: profile.sample.map((sample) => ({
    values: sample.value.map(Number),
    labels: Object.fromEntries(sample.label.map((label) => [text(label.key), text(label.str)])),
    frames: sample.locationId.map((id) => {
      const [at] = locations.get(Number(id)).line;
      const code = functions.get(Number(at.functionId));
      return [text(code.name), text(code.filename), Number(code.startLine), Number(at.line)];
    }),
  })),
}));
"""


def program(name, also=()):
    path = os.pathsep.join(filter(None, [TOOLS, *os.get_exec_path(), *also]))
    return shutil.which(name, path=path) or missing(f"{name} is not installed")


def node_package(name):
    folder = Path(TOOLS, "node_modules", name).resolve()
    return folder if folder.is_dir() else missing(f"npm's {name} is not under RAYFLAME_TEST_TOOLS")


def _run(command, data):
    done = subprocess.run(command, input=data, capture_output=True, timeout=120)
    assert (done.returncode, done.stderr) == (0, b"")
    return done.stdout


def flamegraph_svg(folded):
    return _run([program("flamegraph.pl", also=[_DEBIAN_FLAMEGRAPH]), "--minwidth=0"], folded)


def decode_pprof(data):
    return json.loads(_run([program("node"), "-e", _DECODE_PPROF, node_package("pprof-format")], data))


def speedscope_file(name):
    return node_package("speedscope") / "dist" / "release" / name

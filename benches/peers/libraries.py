"""Installs and builds each library's contestant, and says how to start it."""

import os
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent.parent
HOME = Path(os.environ.get("RABEN_TEST_TOOLS", Path.home() / ".cache/raben-ci"))
BUILT = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target")).resolve()
OWN = BUILT / "peers"
RABEN = BUILT / "release/raben"
CC = ["gcc", "-O3", "-march=native", "-pthread", "-fPIC"]
MESSAGES = ("send", "sendrecv", "exchange")
PASSED_THROUGH = ("gather", "gatherv", "scatter", "scatterv", "allgatherv", "alltoall", "alltoallv")
TORCH_LACKS = ("scan", "exscan", "gatherv", "scatterv", "allgatherv", "alltoallv", "reduce-scatter")


@dataclass
class Contestant:
    name: str
    """`library`, or `library/setting`. A library's figure is that of its best setting."""
    command: list[str]
    env: dict[str, str] = field(default_factory=dict)
    lacks: tuple[str, ...] = ()

    @property
    def library(self) -> str:
        return self.name.split("/")[0]

    def has(self, collective: str) -> bool:
        return collective not in self.lacks


def contestants(peers: list[str], ranks: int, transport: str, interface: str) -> list[Contestant]:
    OWN.mkdir(parents=True, exist_ok=True)
    run(*CC, "-c", HERE / "harness.c", "-o", OWN / "harness.o")
    run("cargo", "build", "--quiet", "--release", "--manifest-path", ROOT / "Cargo.toml")
    launch = [str(RABEN), "run", "-n", str(ranks), "--transport", transport]
    if interface == "mpi":
        everyone = [accelerated(ranks)]
    else:
        everyone = [Contestant("raben", [*launch, build_c() if interface == "c" else build_rust()])]
    everyone += [who for peer in peers if peer != "gloo" for who in mpi(peer, ranks, transport)]
    if "gloo" in peers:
        run(*CC, "-shared", OWN / "harness.o", "-o", OWN / "harness.so")
        python = install("torch", "pytorch-cpu") / "bin/python"
        command = [
            *launch,
            str(python),
            str(HERE / "with_torch.py"),
            str(OWN / "harness.so"),
            "gloo",
        ]
        lacks = (*TORCH_LACKS, *MESSAGES, "duplicate")
        everyone.append(Contestant("gloo", command, {"GLOO_SOCKET_IFNAME": "lo"}, lacks))
    return everyone


def build_rust() -> str:
    """With Cargo's default release profile, and no flags."""
    (OWN / "Cargo.toml").write_text(
        '[package]\nname = "contestant"\nedition = "2024"\n[workspace]\n'
        f'[[bin]]\nname = "contestant"\npath = "{HERE}/contestant.rs"\n'
        f'[dependencies]\nraben = {{ path = "{ROOT}", default-features = false }}\n'
    )
    link = f'println!("cargo::rustc-link-arg={OWN}/harness.o");'
    (OWN / "build.rs").write_text(f"fn main() {{ {link} }}\n")
    manifest = ["--manifest-path", str(OWN / "Cargo.toml"), "--target-dir", str(OWN)]
    run("cargo", "build", "--quiet", "--release", *manifest)
    return str(OWN / "release/contestant")


def build_c() -> str:
    folder, program = build_binding("raben-c", "linked"), OWN / "c_library"
    link = [f"-I{ROOT}/bindings/c/include", f"-L{folder}", "-lraben", f"-Wl,-rpath,{folder}"]
    run(*CC, HERE / "c_library.c", OWN / "harness.o", *link, "-o", program)
    return str(program)


def accelerated(ranks: int) -> Contestant:
    """Open MPI's contestant with the accelerator preloaded, for the calls that it takes."""
    host = next(mpi("openmpi", ranks, "shm"))
    preload = f"LD_PRELOAD={build_binding('raben-mpi', 'release')}/libraben_mpi.so"
    *mpiexec, program = host.command
    command = [*mpiexec, "env", preload, program]
    return Contestant("raben", command, host.env, PASSED_THROUGH + MESSAGES)


def build_binding(package: str, profile: str) -> Path:
    manifest = ["--manifest-path", str(ROOT / "Cargo.toml")]
    run("cargo", "build", "--quiet", "--profile", profile, "--package", package, *manifest)
    return BUILT / profile


def mpi(library: str, ranks: int, transport: str) -> Iterator[Contestant]:
    prefix, program = install(library, f"{library}=5"), OWN / library
    link = [f"-I{prefix}/include", f"-L{prefix}/lib", "-lmpi", f"-Wl,-rpath,{prefix}/lib"]
    run(*CC, HERE / "mpi.c", OWN / "harness.o", *link, "-o", program)
    # MPICH and UCX never yield a core, and take milliseconds a call when ranks have to share.
    has_room = ranks <= len(os.sched_getaffinity(0))

    def start(setting: str, *flags: str, **env: str) -> Contestant:
        command = [f"{prefix}/bin/mpiexec", "-n", str(ranks), *flags, str(program)]
        return Contestant(f"{library}/{setting}", command, env)

    def openmpi(setting: str, **mca: str) -> Contestant:
        env = {f"OMPI_MCA_{key}": value for key, value in mca.items()}
        return start(setting, "--allow-run-as-root", "--oversubscribe", **env)

    if library == "openmpi" and transport == "tcp":
        yield openmpi("tcp", pml="ob1", btl="self,tcp", btl_tcp_if_include="lo")
    elif library == "openmpi":
        yield openmpi("default")
        yield openmpi("copy", pml="ob1", btl="self,sm", smsc="^cma")
        if has_room:
            yield openmpi("ucx", pml="ucx", pml_ucx_tls="any", pml_ucx_devices="any")
    elif library == "mpich" and has_room:
        tcp = {"MPIR_CVAR_NOLOCAL": "1", "MPIR_CVAR_CH4_NETMOD": "ofi", "FI_PROVIDER": "tcp"}
        yield start(transport, "-bind-to", "core", **(tcp if transport == "tcp" else {}))
    # Intel MPI keeps to shared memory for collectives, even when told to use TCP.
    elif library == "intel" and transport == "shm":
        path = f"{prefix}/bin:{os.environ['PATH']}"
        yield start("shm", I_MPI_FABRICS="shm", I_MPI_ROOT=str(prefix), PATH=path)


def install(name: str, package: str) -> Path:
    prefix = HOME / name
    if name == "intel" and not (prefix / "include/mpi.h").exists():
        run(sys.executable, "-m", "venv", prefix)
        run(prefix / "bin/pip", "install", "--quiet", "impi-rt", "impi-devel")
    elif not prefix.exists():
        run("micromamba", "create", "-qy", "-p", prefix, "-c", "conda-forge", package)
    return prefix


def run(*words: object) -> None:
    if subprocess.run([str(word) for word in words], check=False).returncode:
        sys.exit(f"failed: {' '.join(map(str, words))}")

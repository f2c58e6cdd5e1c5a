//! Building the stand-ins of `xtask/stand-ins`, and running a program under them.
//!
//! One library defines every function. Beside it is an empty one for each of NVIDIA's file names,
//! which depends on it. All are preloaded, since libtorch's own search path would otherwise find
//! the real ones first.

use std::collections::BTreeSet;
use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::workspace::{Workspace, cache, output};

const LIBRARY: &str = "libnhop_stand_ins.so";
const NCCL: &str = "libnccl.so.2";
/// What libtorch's CUDA backend links to, and the names under which cudarc looks for the driver.
const NAMES: [&str; 13] = [
    "libcuda.so",
    "libcuda.so.1",
    "libcudart.so.13",
    "libcublas.so.13",
    "libcublasLt.so.13",
    NCCL,
    "libcudnn.so.9",
    "libcufft.so.12",
    "libcufile.so.0",
    "libcurand.so.10",
    "libcusparse.so.12",
    "libcusparseLt.so.0",
    "libnvshmem_host.so.3",
];
const IMPORTERS: [&str; 6] = [
    "libtorch_python.so",
    "libtorch_cpu.so",
    "libtorch_cuda.so",
    "libc10_cuda.so",
    "libtorch_nvshmem.so",
    "libcaffe2_nvrtc.so",
];
const FLAGS: &str = "-std=c++17 -g -Wall -Wextra -fPIC -shared";

pub struct StandIns {
    folder: PathBuf,
}

fn headers(workspace: &Workspace) -> PathBuf {
    workspace.libtorch.join("../nvidia/cu13/include")
}

/// A file that the stand-ins need and this libtorch does not have, as a build without CUDA does not.
pub fn lacking(workspace: &Workspace) -> Option<PathBuf> {
    let libraries = IMPORTERS.map(|name| workspace.libtorch.join("lib").join(name));
    libraries.into_iter().chain([headers(workspace).join("cuda.h")]).find(|path| !path.exists())
}

/// A definition that fails loudly for each of NVIDIA's functions that libtorch imports. They are
/// weak, so a stand-in takes its place.
fn fallbacks(workspace: &Workspace) -> Result<String> {
    let mut nm = Command::new("nm");
    nm.args(["--dynamic", "--undefined-only"]).args(IMPORTERS);
    let imports = output(nm.current_dir(workspace.libtorch.join("lib")))?;
    let is_nvidias = |name: &&str| {
        ["cu", "__cuda", "nccl", "nvshmem"].iter().any(|start| name.starts_with(start))
            && !name.starts_with("cupti")
    };
    let names = imports.lines().filter_map(|line| line.rsplit_once(' ')?.1.split('@').next());
    let definitions = BTreeSet::from_iter(names.filter(is_nvidias)).into_iter().map(|name| {
        format!("__attribute__((weak)) void {name}() {{ nhop_stand_in_lacks(\"{name}\"); }}\n")
    });
    let definitions = String::from_iter(definitions);
    Ok(format!("extern \"C\" {{\nvoid nhop_stand_in_lacks(const char*);\n{definitions}}}\n"))
}

fn compile(workspace: &Workspace, sources: &Path, files: &[PathBuf], to: &Path) -> Result<()> {
    let compiler = || {
        let mut compiler = Command::new("g++");
        compiler.current_dir(to).args(FLAGS.split(' '));
        compiler
    };
    fs::write(to.join("fallbacks.cpp"), fallbacks(workspace)?)?;
    let units =
        files.iter().filter(|file| file.extension().is_some_and(|extension| extension == "cpp"));
    let mut library = compiler();
    library.arg("-I").arg(sources).arg("-isystem").arg(headers(workspace)).args(units);
    output(library.args(["fallbacks.cpp", "-o", LIBRARY, &format!("-Wl,-soname,{LIBRARY}")]))?;
    for name in NAMES {
        // The versions of symbols that libtorch asks these libraries for.
        fs::write(to.join("versions"), format!("{name} {{}};\nNVSHMEM {{}};\n"))?;
        let linking = format!("-Wl,--no-as-needed,--version-script,versions,-soname,{name}");
        output(compiler().args(["-nostdlib", &linking, LIBRARY, "-o", name]))?;
    }
    Ok(())
}

impl StandIns {
    /// Builds them, unless the user's cache has them for these sources.
    pub fn provide(workspace: &Workspace) -> Result<Self> {
        let sources = workspace.root.join("xtask/stand-ins");
        let mut files = Vec::new();
        for folder in [sources.clone(), sources.join("crt")] {
            for entry in fs::read_dir(folder)? {
                files.extend(Some(entry?.path()).filter(|path| path.is_file()));
            }
        }
        files.sort();
        let mut hasher = DefaultHasher::new();
        let texts = files.iter().map(fs::read).collect::<Result<Vec<_>, _>>()?;
        (texts, include_str!("stand_ins.rs"), &workspace.libtorch).hash(&mut hasher);

        let parent = cache("nhop/stand-ins")?;
        let folder = parent.join(format!("{:016x}", hasher.finish()));
        fs::create_dir_all(&parent)
            .with_context(|| format!("cannot create {}", parent.display()))?;
        // Tests, and other checkouts, may ask at the same time.
        let turn = fs::File::create(parent.join("lock"))?;
        turn.lock()?;
        if !folder.exists() {
            let staging = tempfile::tempdir_in(&parent)?;
            compile(workspace, &sources, &files, staging.path())?;
            fs::rename(staging.path(), &folder)?;
        }
        Ok(Self { folder })
    }

    /// `program` on stand-in GPUs. Each of its processes writes a log into `logs`.
    pub fn command(&self, program: &Path, logs: &Path) -> Result<Command> {
        let preloaded = [LIBRARY].iter().chain(&NAMES).map(|name| self.folder.join(name));
        let mut command = Command::new(program);
        command
            .env("LD_PRELOAD", std::env::join_paths(preloaded)?)
            .env("NHOP_NCCL", self.folder.join(NCCL))
            .env("NHOP_STAND_IN_LOGS", logs)
            .env_remove("NHOP_EMULATOR")
            .env_remove("CUDA_VISIBLE_DEVICES");
        Ok(command)
    }
}

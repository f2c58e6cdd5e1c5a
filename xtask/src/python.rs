//! Python environments in the user's cache, and copies of the project's modules.

use std::ffi::OsStr;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::Result;

use crate::commands::{cache, output, run};

/// The variable that names a Python with PyG and its extensions.
pub const PEER: &str = "NHOP_TEST_PYTHON";

/// A virtual environment.
pub struct Environment(PathBuf);

impl Environment {
    /// A new and empty one in `folder`.
    pub fn create(folder: &Path) -> Result<Self> {
        run(Command::new("python3").args(["-m", "venv", "--clear"]).arg(folder))?;
        Ok(Self(folder.into()))
    }

    /// The one in the cache that has `packages`, which are installed the first time.
    pub fn with(name: &str, packages: &[&str]) -> Result<Self> {
        let mut digest = DefaultHasher::new();
        packages.hash(&mut digest);
        let folder = cache("nhop")?.join(format!("{name}-{:08x}", digest.finish() as u32));
        if !folder.join("complete").exists() {
            let environment = Self::create(&folder)?;
            run(environment.command("pip")?.args(["install", "--quiet"]).args(packages))?;
            fs::write(folder.join("complete"), "")?;
        }
        Ok(Self(folder))
    }

    /// Lets this environment import the packages of `other`, after its own.
    pub fn see(&self, other: &Self) -> Result<()> {
        let packages = |environment: &Self| {
            let script = "import sysconfig; print(sysconfig.get_path('purelib'), end='')";
            output(environment.command("python")?.args(["-c", script]))
        };
        Ok(fs::write(Path::new(&packages(self)?).join("cached.pth"), packages(other)?)?)
    }

    /// One of its programs, with the others first on the path.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Result<Command> {
        let (programs, path) = (self.0.join("bin"), env::var_os("PATH").unwrap_or_default());
        let mut command = Command::new(programs.join(program.as_ref()));
        command
            .env("PATH", env::join_paths([programs].into_iter().chain(env::split_paths(&path)))?);
        Ok(command)
    }
}

/// Copies the package `from`, without what Python has compiled.
pub fn copy_modules(from: &Path, to: &Path) -> Result<()> {
    fs::create_dir_all(to)?;
    for entry in fs::read_dir(from)? {
        let (entry, copy) = entry.map(|entry| (entry.path(), to.join(entry.file_name())))?;
        if entry.is_file() {
            fs::copy(entry, copy)?;
        } else if !entry.ends_with("__pycache__") {
            copy_modules(&entry, &copy)?;
        }
    }
    Ok(())
}

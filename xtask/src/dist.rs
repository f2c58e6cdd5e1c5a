//! A wheel of the binary, which uses the libtorch of the environment that it is installed in.

use std::fs;
use std::process::Command;

use anyhow::Result;
use nhop_link::TORCH_VERSION;

use crate::workspace::{Workspace, output, run};

const VERSION: &str = env!("CARGO_PKG_VERSION");

pub fn wheel(workspace: &Workspace) -> Result<()> {
    let (binary, staging, tools) = (workspace.build()?, tempfile::tempdir()?, tempfile::tempdir()?);
    let (package, about) =
        (staging.path().join("nhop"), staging.path().join(format!("nhop-{VERSION}.dist-info")));
    [&package, &about].into_iter().try_for_each(fs::create_dir)?;
    output(Command::new("strip").arg(&binary).arg("-o").arg(package.join("nhop")))?;
    for module in ["__init__.py", "_features.py", "exported.py"] {
        fs::copy(workspace.root.join("python/nhop").join(module), package.join(module))?;
    }
    fs::create_dir(about.join("licenses"))?;
    for name in ["LICENSE-MIT", "LICENSE-APACHE"] {
        fs::copy(workspace.root.join(name), about.join("licenses").join(name))?;
    }
    let metadata = format!(
        "Metadata-Version: 2.4\nName: nhop\nVersion: {VERSION}\nSummary: Trains graph neural networks on many GPUs, processes and machines\n\
         License-Expression: MIT OR Apache-2.0\nRequires-Python: >=3.10\nRequires-Dist: torch=={TORCH_VERSION}\n\
         Description-Content-Type: text/markdown\n\n{}",
        fs::read_to_string(workspace.root.join("README.md"))?,
    );
    fs::write(about.join("METADATA"), metadata)?;
    fs::write(
        about.join("WHEEL"),
        "Wheel-Version: 1.0\nGenerator: xtask\nRoot-Is-Purelib: false\nTag: py3-none-linux_x86_64\n",
    )?;
    fs::write(about.join("entry_points.txt"), "[console_scripts]\nnhop = nhop:main\n")?;

    let out = binary.with_file_name("wheels");
    fs::create_dir_all(&out)?;
    output(
        Command::new("python3")
            .args(["-m", "pip", "install", "--quiet", "wheel==0.45.1", "--target"])
            .arg(tools.path()),
    )?;
    run(Command::new("python3")
        .env("PYTHONPATH", tools.path())
        .args(["-m", "wheel", "pack", "--dest-dir"])
        .arg(out)
        .arg(staging.path()))
}

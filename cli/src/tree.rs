//! The installed tree, found from this executable so that the tree can be moved.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};

pub struct Tree {
    /// Holds `libdavit.so`.
    pub lib: PathBuf,
    /// Holds the links to it that bear libomptarget's names.
    pub aliases: PathBuf,
    pub include: PathBuf,
}

impl Tree {
    pub fn find() -> Result<Self> {
        let executable = std::env::current_exe().context("cannot tell where davit is installed")?;
        let prefix = executable.ancestors().nth(2).context("davit is not in a bin folder")?;
        let tree = Self {
            lib: prefix.join("lib"),
            aliases: prefix.join("lib/davit"),
            include: prefix.join("include"),
        };
        for needed in [tree.library(), tree.aliases.join("libomptarget.so.22.1")] {
            ensure!(
                needed.exists(),
                "{needed:?} is missing; install Davit with `make install PREFIX=DIR`"
            );
        }
        ensure!(
            !prefix.as_os_str().as_encoded_bytes().iter().any(|byte| b":;".contains(byte)),
            "the system loader cannot search {prefix:?}, which has ':' or ';' in it; move Davit elsewhere"
        );
        Ok(tree)
    }

    /// Holds `cuda_runtime.h` and `hip/`, where they hide no vendor's from other programs.
    pub fn kernel_include(&self) -> PathBuf {
        self.include.join("davit")
    }

    /// The folder that has the shape of NVIDIA's toolkit.
    pub fn toolkit(&self) -> PathBuf {
        self.aliases.join("cuda")
    }

    pub fn library(&self) -> PathBuf {
        self.lib.join("libdavit.so")
    }
}

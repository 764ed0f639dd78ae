//! What `nvcc` and `hipcc` tell build systems about themselves, and finding NVIDIA's own files.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::nvcc::Driver;
use crate::tree::Tree;

/// Answers a question about the compiler, and says whether that was all that the command asked.
/// The words and their layout are those that CMake looks for.
pub fn answer(tree: &Tree, args: &[OsString], driver: Driver) -> bool {
    let has = |names: [&str; 2]| args.iter().any(|it| names.iter().any(|name| it == name));
    if matches!(driver, Driver::Nvcc | Driver::Hipcc) && has(["--version", "-V"]) {
        let version = env!("CARGO_PKG_VERSION");
        match driver {
            Driver::Nvcc => println!(
                "Davit {version}, in the place of nvcc: NVIDIA (R) Cuda compiler driver\nCuda compilation tools, release 12.0, V12.0.0"
            ),
            _ => println!("Davit {version}, in the place of hipcc\nHIP version: 6.0.0"),
        }
        return true;
    }
    if driver == Driver::Nvcc && has(["--verbose", "-v"]) {
        let top = tree.toolkit();
        let top = top.display();
        let libraries = format!("\"-L{top}/lib64\"");
        eprintln!(
            "#$ TOP={top}\n#$ PATH={top}/bin\n#$ INCLUDES=\"-I{top}/include\"\n#$ LIBRARIES={libraries}\n#$ cicc -arch compute_70\n\
             #$ \"{top}/bin/davit-link\" -o a.out {libraries} -lcudadevrt -lcudart_static -lrt -lpthread -ldl"
        );
    }
    false
}

/// The folder with NVIDIA's Thrust, CUB and libcu++: in a toolkit, or in their Python package.
pub fn find_cccl(cuda_path: Option<&Path>) -> Option<PathBuf> {
    let within = |root: PathBuf| {
        let folders = ["include/cccl", "include", "cu13/include/cccl", "cuda_cccl/include"]
            .map(|it| root.join(it));
        folders.into_iter().find(|it| it.join("thrust/version.h").exists())
    };
    let by_assembler = which::which("ptxas")
        .ok()
        .and_then(|it| Some(it.canonicalize().ok()?.ancestors().nth(2)?.into()));
    let toolkits = [cuda_path.map(Into::into), by_assembler, Some("/usr/local/cuda".into())];
    toolkits.into_iter().flatten().find_map(within).or_else(|| {
        let said = Command::new("python3")
            .args(["-c", "import nvidia; print(*nvidia.__path__, sep='\\n')"])
            .output()
            .ok()?;
        String::from_utf8_lossy(&said.stdout).lines().find_map(|it| within(it.into()))
    })
}

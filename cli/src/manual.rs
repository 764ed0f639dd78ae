//! The man pages and shell completions, from the command's own definition.

use std::fs::{self, File};
use std::path::Path;

use anyhow::Result;
use clap_complete::Shell;

const COMPLETIONS: [(Shell, &str, &str); 3] = [
    (Shell::Bash, "bash-completion/completions", "davit"),
    (Shell::Fish, "fish/vendor_completions.d", "davit.fish"),
    (Shell::Zsh, "zsh/site-functions", "_davit"),
];

pub fn write(whole: clap::Command, share: &Path) -> Result<()> {
    // Completions would offer a hidden subcommand too.
    let shown = whole.get_subcommands().filter(|it| !it.is_hide_set()).cloned();
    let mut command = clap::Command::new("davit").version(env!("CARGO_PKG_VERSION"));
    command = command.about(whole.get_about().cloned().unwrap_or_default()).subcommands(shown);
    let made = |folder| fs::create_dir_all(share.join(folder)).map(|()| share.join(folder));
    clap_mangen::generate_to(command.clone(), made("man/man1")?)?;
    for (shell, folder, name) in COMPLETIONS {
        let mut file = File::create(made(folder)?.join(name))?;
        clap_complete::generate(shell, &mut command, "davit", &mut file);
    }
    Ok(())
}

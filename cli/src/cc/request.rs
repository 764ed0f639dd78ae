//! What a compiler's command line asks for.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

const CXX_EXTENSIONS: [&str; 8] = ["cc", "cp", "cpp", "cxx", "c++", "C", "CPP", "ii"];
const FORTRAN_EXTENSIONS: [&str; 9] = ["f", "for", "ftn", "fpp", "f77", "f90", "f95", "f03", "f08"];
const STOP_BEFORE_CODE: [&str; 4] = ["-E", "-M", "-MM", "-fsyntax-only"];
/// Options whose value is the next argument.
#[rustfmt::skip]
const TAKE_A_VALUE: [&str; 38] = [
    "-o", "-x", "-B", "-D", "-I", "-L", "-T", "-U", "-e", "-l", "-u", "-z", "-MF", "-MJ", "-MQ",
    "-MT", "-include", "-include-pch", "-imacros", "-idirafter", "-iquote", "-isystem", "-isysroot",
    "--sysroot", "-target", "-mllvm", "-rpath", "--param", "-Xclang", "-Xlinker", "-Xassembler",
    "-Xpreprocessor", "-Xcuda-ptxas", "-Xarch_host", "-Xarch_device",
    "-J", "-module-dir", "-Xflang",
];

/// The API that a file with kernels is written against.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Dialect {
    Cuda,
    Hip,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Option,
    /// `-o` and its value.
    Output,
    /// `-x` and its value.
    Language,
    /// `-c` or `-S`.
    Stop,
    Kernels(Dialect),
    C,
    Cxx,
    Fortran,
    /// An object, an archive, or a response file that may name some.
    Object,
    OtherInput,
}

/// An input, or an option with its value.
#[derive(Debug)]
pub struct Argument<'a> {
    pub kind: Kind,
    pub words: &'a [OsString],
}

#[derive(Debug)]
pub struct Request<'a>(pub Vec<Argument<'a>>);

pub fn takes_a_value(option: &str) -> bool {
    TAKE_A_VALUE.contains(&option)
        || ["-Xopenmp-target", "-Xoffload-"].iter().any(|name| option.starts_with(name))
}

fn input(path: &OsStr, language: &str, is_hip: bool) -> Kind {
    let extension = Path::new(path).extension().and_then(OsStr::to_str).unwrap_or_default();
    match (language, extension) {
        ("cuda" | "cu", _) | ("none", "cu" | "cpp" | "cc" | "cxx") if is_hip => {
            Kind::Kernels(Dialect::Hip)
        }
        ("cuda" | "cu", _) | ("none", "cu") => Kind::Kernels(Dialect::Cuda),
        ("hip", _) | ("none", "hip") => Kind::Kernels(Dialect::Hip),
        ("none", "o" | "a") => Kind::Object,
        _ if path.as_bytes().starts_with(b"@") => Kind::Object,
        ("f95" | "f95-cpp-input", _) => Kind::Fortran,
        ("none", _) if FORTRAN_EXTENSIONS.iter().any(|it| it.eq_ignore_ascii_case(extension)) => {
            Kind::Fortran
        }
        ("c", _) | ("none", "c") => Kind::C,
        _ if language.starts_with("c++") || CXX_EXTENSIONS.contains(&extension) => Kind::Cxx,
        _ => Kind::OtherInput,
    }
}

impl Argument<'_> {
    /// The value of the option `name`, whether it is joined to that or follows it.
    pub fn value_of(&self, name: &str) -> Option<&str> {
        let rest = self.words[0].to_str()?.strip_prefix(name)?;
        match self.words {
            [_, value] if rest.is_empty() => value.to_str(),
            _ => rest.strip_prefix('='),
        }
    }

    pub fn is_input(&self) -> bool {
        !matches!(self.kind, Kind::Option | Kind::Output | Kind::Language | Kind::Stop)
    }
}

impl<'a> Request<'a> {
    pub fn read(mut args: &'a [OsString]) -> Self {
        let (mut arguments, mut language) = (Vec::new(), String::from("none"));
        let is_hip = args.iter().any(|it| it == "--hip-by-default");
        while let Some(first) = args.first() {
            let text = first.to_string_lossy();
            let has_value = takes_a_value(&text);
            let words;
            (words, args) = args.split_at(args.len().min(1 + usize::from(has_value)));
            let kind = match &*text {
                "-c" | "-S" => Kind::Stop,
                _ if text.starts_with("-o") && words != ["-o"] => Kind::Output,
                _ if text.starts_with("-x") => {
                    language =
                        words.get(1).map_or(text[2..].into(), |it| it.to_string_lossy().into());
                    Kind::Language
                }
                _ if text.starts_with('-') && text != "-" => Kind::Option,
                _ => input(first, &language, is_hip),
            };
            arguments.push(Argument { kind, words });
        }
        Self(arguments)
    }

    pub fn has(&self, kind: Kind) -> bool {
        self.0.iter().any(|argument| argument.kind == kind)
    }

    pub fn has_option(&self, test: impl Fn(&str) -> bool) -> bool {
        let mut options = self.0.iter().filter(|argument| argument.kind == Kind::Option);
        options.any(|option| test(&option.words[0].to_string_lossy()))
    }

    pub fn words_of(&self, kind: Kind) -> impl Iterator<Item = &'a OsString> {
        self.0.iter().filter(move |it| it.kind == kind).flat_map(|it| it.words)
    }

    pub fn has_kernels(&self) -> bool {
        self.0.iter().any(|argument| matches!(argument.kind, Kind::Kernels(_)))
    }

    pub fn makes_code(&self) -> bool {
        !self.has_option(|option| STOP_BEFORE_CODE.contains(&option))
    }

    pub fn links(&self) -> bool {
        self.makes_code() && !self.has(Kind::Stop)
    }

    /// Refuses one output for several inputs that are not linked.
    pub fn check_output(&self) -> anyhow::Result<()> {
        let inputs = self.0.iter().filter(|argument| argument.is_input()).count();
        anyhow::ensure!(
            inputs <= 1 || self.links() || !self.has(Kind::Output),
            "-o names one file, but each of the {inputs} inputs has an output of its own"
        );
        Ok(())
    }

    /// The file that `-c` or `-S` writes for `source`.
    pub fn output_for(&self, source: &Path) -> PathBuf {
        match self.0.iter().rfind(|it| it.kind == Kind::Output).map(|it| it.words) {
            Some([_, path]) => path.into(),
            Some([joined]) => OsStr::from_bytes(&joined.as_bytes()[2..]).into(),
            _ => {
                let extension =
                    if self.words_of(Kind::Stop).any(|it| it == "-S") { "s" } else { "o" };
                Path::new(source.file_name().unwrap_or_default()).with_extension(extension)
            }
        }
    }

    /// Takes out a flag, and says whether it was there.
    pub fn take_flag(&mut self, name: &str) -> bool {
        self.0.extract_if(.., |it| it.kind == Kind::Option && it.words[0] == name).count() > 0
    }

    /// Takes out the options with these names, and returns their values.
    pub fn take(&mut self, names: &[&str]) -> Vec<String> {
        let value =
            |it: &Argument<'_>| names.iter().find_map(|name| it.value_of(name)).map(Into::into);
        let taken = self.0.extract_if(.., |it| it.kind == Kind::Option && value(it).is_some());
        taken.filter_map(|option| value(&option)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn kinds(line: &str) -> Vec<Kind> {
        let args: Vec<_> = line.split(' ').map(OsString::from).collect();
        Request::read(&args).0.iter().filter(|it| it.is_input()).map(|it| it.kind).collect()
    }

    #[test]
    fn the_language_comes_from_the_inputs_alone() {
        assert_eq!(kinds("a.c -o b.cpp -DX=c.cc -I d.cu -include e.hip"), [Kind::C]);
        assert_eq!(kinds("-O2 dir/a.cpp -x c++ a.h -xc++ - b.cu"), [Kind::Cxx; 4]);
        assert_eq!(kinds("a.o b.a @list.f"), [Kind::Object; 3]);
        assert_eq!(kinds("a.f90 -J mods b.F -x f95 c.txt"), [Kind::Fortran; 3]);
        let [cuda, hip] = [Dialect::Cuda, Dialect::Hip].map(Kind::Kernels);
        assert_eq!(kinds("a.cu b.hip -x hip c.cpp -x none d.o"), [cuda, hip, hip, Kind::Object]);
    }
}

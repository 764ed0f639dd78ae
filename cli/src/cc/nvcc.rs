//! Translates the options of nvcc and hipcc into clang's, and into those of [`options`](super::options).

use std::collections::VecDeque;
use std::ffi::OsString;

use anyhow::{Context, Result, bail, ensure};

use super::request::takes_a_value;

/// Whose command line it is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Driver {
    /// It is clang's, with those of nvcc's options that clang does not have.
    Davit,
    Nvcc,
    /// The same as Davit's, but C++ files are HIP.
    Hipcc,
    /// The compiler that nvcc says it links with. It adds the library's folder to the program's search path.
    Linker,
}

/// The most response files in a command, which may name each other.
const MOST_FILES: usize = 256;

enum Action {
    /// A flag, which becomes these words.
    Flag(&'static str),
    /// An option with a value that has no meaning here.
    Ignored,
    /// Its value follows this in the same word.
    Joined(&'static str),
    /// Its value is the word after this one.
    Separate(&'static str),
    /// Each item of its list follows this word, or stands alone if that is empty.
    Each(&'static str),
    /// The same, in one word.
    EachJoined(&'static str),
    /// It becomes this word if its value is that one.
    If(&'static str, &'static str),
    Architectures,
    Generate,
    File,
}

use Action::*;

/// The long name, the short one and the meaning of the options that clang has too, under the short name.
#[rustfmt::skip]
const COMMON: [(&str, &str, Action); 29] = [
    ("output-file", "o", Separate("-o")), ("x", "x", Separate("-x")), ("std", "std", Joined("-std=")),
    ("pre-include", "include", Each("-include")), ("system-include", "isystem", Each("-isystem")),
    ("include-path", "I", EachJoined("-I")), ("library-path", "L", EachJoined("-L")), ("library", "l", EachJoined("-l")),
    ("define-macro", "D", EachJoined("-D")), ("undefine-macro", "U", EachJoined("-U")), ("optimize", "O", Joined("-O")),
    ("compile", "c", Flag("-c")), ("preprocess", "E", Flag("-E")), ("shared", "shared", Flag("-shared")),
    ("debug", "g", Flag("-g")), ("profile", "pg", Flag("-pg")), ("disable-warnings", "w", Flag("-w")),
    ("generate-dependencies", "M", Flag("-M")), ("generate-nonsystem-dependencies", "MM", Flag("-MM")),
    ("generate-dependencies-with-compile", "MD", Flag("-MD")), ("generate-dependency-targets", "MP", Flag("-MP")),
    ("generate-nonsystem-dependencies-with-compile", "MMD", Flag("-MMD")),
    ("dependency-output", "MF", Separate("-MF")), ("dependency-target-name", "MT", Separate("-MT")),
    ("linker-options", "Xlinker", Each("-Xlinker")), ("machine", "m", Ignored), ("Werror", "Werror", Ignored),
    ("threads", "t", Ignored), ("verbose", "v", Flag("")),
];

/// The same for nvcc's own. Fast mathematics only allows errors, so the exact functions serve.
#[rustfmt::skip]
const OWN: [(&str, &str, Action); 58] = [
    ("gpu-architecture", "arch", Architectures), ("gpu-code", "code", Architectures), ("generate-code", "gencode", Generate),
    ("compiler-options", "Xcompiler", Each("")), ("ptxas-options", "Xptxas", Each("-Xcuda-ptxas")),
    ("device-debug", "G", Flag("-G")), ("default-stream", "default-stream", Joined("--default-stream=")),
    ("device-c", "dc", Flag("-c -fgpu-rdc")), ("device-w", "dw", Flag("-c")), ("device-link", "dlink", Flag("--device-link")),
    ("relocatable-device-code", "rdc", If("true", "-fgpu-rdc")), ("fmad", "fmad", If("false", "--kernel-option=-ffp-contract=off")),
    ("options-file", "optf", File), ("link", "link", Flag("")), ("cuda", "cuda", Flag("-fsyntax-only")), ("lib", "lib", Flag("--emit-static-lib")),
    ("use_fast_math", "use_fast_math", Flag("")), ("ftz", "ftz", Ignored), ("prec-div", "prec-div", Ignored),
    ("prec-sqrt", "prec-sqrt", Ignored), ("maxrregcount", "maxrregcount", Ignored), ("compiler-bindir", "ccbin", Ignored),
    ("cudart", "cudart", Ignored), ("cudadevrt", "cudadevrt", Ignored), ("keep", "keep", Flag("")), ("keep-dir", "keep-dir", Ignored),
    ("generate-line-info", "lineinfo", Flag("-Xcuda-ptxas -lineinfo")), ("source-in-ptx", "src-in-ptx", Flag("")),
    ("extended-lambda", "extended-lambda", Flag("")), ("expt-extended-lambda", "expt-extended-lambda", Flag("")),
    ("expt-relaxed-constexpr", "expt-relaxed-constexpr", Flag("")), ("restrict", "restrict", Flag("")),
    ("forward-unknown-to-host-compiler", "forward-unknown-to-host-compiler", Flag("")),
    ("forward-unknown-to-host-linker", "forward-unknown-to-host-linker", Flag("")),
    ("forward-unknown-opts", "forward-unknown-opts", Flag("")), ("resource-usage", "res-usage", Flag("")),
    ("Wno-deprecated-gpu-targets", "Wno-deprecated-gpu-targets", Flag("")),
    ("Wno-deprecated-declarations", "Wno-deprecated-declarations", Flag("-Wno-deprecated-declarations")),
    ("Wreorder", "Wreorder", Flag("-Wreorder")), ("Wext-lambda-captures-this", "Wext-lambda-captures-this", Flag("")),
    ("allow-unsupported-compiler", "allow-unsupported-compiler", Flag("")), ("display-error-number", "err-no", Flag("")),
    ("extra-device-vectorization", "extra-device-vectorization", Flag("")), ("dlink-time-opt", "dlto", Flag("")),
    ("no-compress", "no-compress", Flag("")), ("compress-mode", "compress-mode", Ignored), ("dopt", "dopt", Ignored),
    ("split-compile", "split-compile", Ignored), ("diag-suppress", "diag-suppress", Ignored), ("diag-warn", "diag-warn", Ignored),
    ("diag-error", "diag-error", Ignored), ("Xcudafe", "Xcudafe", Ignored), ("Xfatbin", "Xfatbin", Ignored),
    ("nvlink-options", "Xnvlink", Ignored), ("Xcicc", "Xcicc", Ignored), ("archive-options", "Xarchive", Ignored),
    ("munsafe-fp-atomics", "munsafe-fp-atomics", Flag("")), ("amdgpu-target", "amdgpu-target", Ignored),
];

/// Davit's own, which every driver takes.
const DAVIT: [&str; 6] = [
    "--explain-kernels",
    "--kernel-cpu=",
    "--keep-kernel-ir=",
    "--cuda-path=",
    "--offload-arch=",
    "--check",
];

/// What nvcc's host compiler lets pass.
const LENIENT: &str = "--openmp-on-request -Wno-unknown-warning-option -Wno-c++11-narrowing -Wno-register \
    -Wno-reserved-user-defined-literal -Wno-invalid-constexpr -Wno-missing-template-arg-list-after-template-kw";
const NVCC_MACROS: &str =
    "-D__NVCC__ -D__CUDACC_VER_MAJOR__=12 -D__CUDACC_VER_MINOR__=0 -D__CUDACC_VER_BUILD__=0";

/// The option that a word starts, and any value that is in the word too.
fn find(word: &str, driver: Driver) -> Option<(&'static Action, Option<&str>)> {
    let (name, value) =
        word.split_once('=').map_or((word, None), |(name, value)| (name, Some(value)));
    let is_named = |long, short| {
        name.strip_prefix("--") == Some(long) || name.strip_prefix('-') == Some(short)
    };
    let common = if driver == Driver::Nvcc { &COMMON[..] } else { &[] };
    let exact = OWN.iter().chain(common).find(|it| is_named(it.0, it.1)).map(|it| (&it.2, value));
    // A single letter can have its value right after it.
    let letters = common.iter().filter(|it| it.1.len() == 1 && !matches!(it.2, Flag(_)));
    let is_number = |value: &str| value.starts_with(|c: char| c.is_ascii_digit());
    let joined =
        letters.filter_map(|it| Some((&it.2, word.strip_prefix('-')?.strip_prefix(it.1)?)));
    exact.or_else(|| {
        joined
            .into_iter()
            .find(|it| !matches!(it.0, Ignored) || is_number(it.1))
            .map(|it| (it.0, Some(it.1)))
    })
}

/// Splits at commas, but not at one that is escaped or in quotes.
fn items(list: &str) -> Vec<String> {
    let (mut items, mut is_quoted, mut letters) =
        (vec![String::new()], false, list.chars().peekable());
    while let Some(letter) = letters.next() {
        is_quoted ^= letter == '"';
        match letter {
            ',' if !is_quoted => items.push(String::new()),
            _ => items
                .last_mut()
                .expect("it is never empty")
                .push(letters.next_if(|&it| letter == '\\' && it == ',').unwrap_or(letter)),
        }
    }
    items.retain(|it| !it.is_empty());
    items
}

fn words(text: &str) -> Result<Vec<String>> {
    shlex::split(text.trim_start_matches('\u{feff}').replace('\r', " ").as_str())
        .with_context(|| format!("a quote is not closed in {text:?}"))
}

/// The option that adds a GPU. One older than Davit supports gets the oldest that it does.
fn architecture(name: &str, driver: Driver) -> Result<String> {
    let name = name.trim().trim_matches(['[', ']', '"', '\\']).to_ascii_lowercase();
    let number = ["sm_", "compute_", "lto_"].iter().find_map(|it| name.strip_prefix(it));
    Ok(match number.map(|it| (it, it.trim_end_matches(['a', 'f']).parse::<u32>())) {
        Some((suffix, Ok(70..))) if driver == Driver::Davit => format!("--kernel-gpu=sm_{suffix}"),
        Some((suffix, Ok(75..))) => format!("--kernel-gpu-if-tools=sm_{suffix}"),
        Some((_, Ok(_))) => "--kernel-gpu-if-tools=sm_75".into(),
        None if ["native", "all", "all-major"].contains(&&*name) => {
            "--kernel-gpu-if-tools=sm_75".into()
        }
        _ => bail!("{name:?} is no GPU architecture, such as sm_90"),
    })
}

fn apply(action: &Action, value: &str, driver: Driver) -> Result<Vec<String>> {
    Ok(match *action {
        Flag(words) => words.split_whitespace().map(Into::into).collect(),
        Ignored | File => Vec::new(),
        Joined(start) => vec![format!("{start}{value}")],
        Separate(first) => vec![first.into(), value.into()],
        EachJoined(start) => items(value).iter().map(|it| format!("{start}{it}")).collect(),
        Each(first @ ("-include" | "-isystem")) => {
            items(value).into_iter().flat_map(|it| [first.into(), it]).collect()
        }
        // nvcc hands these to a shell.
        Each(first) => {
            let all = items(value).iter().map(|it| words(it)).collect::<Result<Vec<_>>>()?.concat();
            let all = all.iter().flat_map(|it| {
                if it.starts_with('-') { it.split(' ').collect() } else { vec![&**it] }
            });
            all.flat_map(|it| [first, it]).filter(|it| !it.is_empty()).map(Into::into).collect()
        }
        If(wanted, word) => Vec::from_iter(value.eq_ignore_ascii_case(wanted).then(|| word.into())),
        Architectures => {
            value.split(',').map(|it| architecture(it, driver)).collect::<Result<_>>()?
        }
        Generate => {
            let names = value.split(',').map(|it| it.rsplit('=').next().unwrap_or(it));
            names.map(|it| architecture(it, driver)).collect::<Result<_>>()?
        }
    })
}

pub fn translate(args: &[OsString], driver: Driver) -> Result<Vec<OsString>> {
    let fixed = match driver {
        Driver::Davit => String::new(),
        Driver::Linker => format!("{LENIENT} --driver-mode=g++"),
        Driver::Nvcc => format!("{LENIENT} {NVCC_MACROS}"),
        Driver::Hipcc => format!("{LENIENT} --hip-by-default"),
    };
    let mut out: Vec<OsString> = fixed.split_whitespace().map(Into::into).collect();
    let (mut rest, mut files, mut forwards) =
        (VecDeque::from(args.to_vec()), 0, driver != Driver::Nvcc);
    while let Some(word) = rest.pop_front() {
        let text = word.to_string_lossy();
        forwards |= text.contains("-forward-unknown-");
        let file = text
            .strip_prefix('@')
            .filter(|_| driver != Driver::Davit)
            .map(|path| (&File, Some(path)));
        let Some((action, value)) = file.or_else(|| find(&text, driver)) else {
            let is_known =
                forwards || !text.starts_with('-') || DAVIT.iter().any(|it| text.starts_with(it));
            ensure!(
                is_known,
                "nvcc has no option {text:?} that Davit knows; pass one for the host's compiler with -Xcompiler"
            );
            if !(driver == Driver::Hipcc && text.starts_with("--offload-arch=gfx")) {
                out.extend(
                    [word.clone()]
                        .into_iter()
                        .chain(takes_a_value(&text).then(|| rest.pop_front()).flatten()),
                );
            }
            continue;
        };
        let value = match (action, value) {
            (Flag(_), _) => "".into(),
            (_, Some(value)) => value.into(),
            _ => rest.pop_front().with_context(|| format!("{text} needs a value"))?,
        };
        match (action, value.to_str()) {
            (File, _) => {
                files += 1;
                ensure!(
                    files <= MOST_FILES,
                    "more than {MOST_FILES} response files are named, the last being {value:?}"
                );
                let text = std::fs::read_to_string(&value)
                    .with_context(|| format!("cannot read the options in {value:?}"))?;
                words(&text)?.into_iter().rev().for_each(|it| rest.push_front(it.into()));
            }
            (_, Some(value)) => out.extend(
                apply(action, value, driver)
                    .with_context(|| text.to_string())?
                    .into_iter()
                    .map(Into::into),
            ),
            (Separate(first), None) => out.extend([first.into(), value]),
            (_, None) => bail!("the value of {text} is not UTF-8"),
        }
    }
    Ok(out)
}

#[cfg(test)]
mod tests {
    use rstest::rstest;

    use super::*;

    fn translated(line: &str, driver: Driver) -> Result<String> {
        let args: Vec<_> = words(line)?.into_iter().map(OsString::from).collect();
        let all = translate(&args, driver)?.split_off(translate(&[], driver)?.len());
        Ok(all.join("|".as_ref()).to_string_lossy().into())
    }

    #[rstest]
    #[case(
        "-arch sm_60 --gpu-architecture=compute_90a",
        "--kernel-gpu-if-tools=sm_75|--kernel-gpu-if-tools=sm_90a"
    )]
    #[case(
        "--generate-code=arch=compute_80,code=[sm_86]",
        "--kernel-gpu-if-tools=sm_80|--kernel-gpu-if-tools=sm_86"
    )]
    #[case("-Xcompiler '-Wall,-fPIC -Wl\\,-z' --compiler-options=-g", "-Wall|-fPIC|-Wl,-z|-g")]
    #[case(
        "-O3 -O 2 --std c++17 -m64 -lm -lineinfo -I a,b -DX=1 -o 'a b'",
        "-O3|-O2|-std=c++17|-lm|-Xcuda-ptxas|-lineinfo|-Ia|-Ib|-DX=1|-o|a b"
    )]
    #[case("-G a.cu -ccbin g++ -dc --x cu", "-G|a.cu|-c|-fgpu-rdc|-x|cu")]
    #[case("-forward-unknown-to-host-compiler -march=native", "-march=native")]
    fn nvcc_s_spellings_are_understood(#[case] line: &str, #[case] expected: &str) {
        assert_eq!(translated(line, Driver::Nvcc).unwrap(), expected);
    }

    #[test]
    fn clang_s_options_keep_their_meaning() {
        let line = "-arch sm_70 -Werror -Xlinker -G -DA=1,2";
        assert_eq!(
            translated(line, Driver::Davit).unwrap(),
            "--kernel-gpu=sm_70|-Werror|-Xlinker|-G|-DA=1,2"
        );
    }

    #[rstest]
    #[case("--odd", "no option \"--odd\"")]
    #[case("-arch=gfx90a", "is no GPU architecture")]
    #[case("-o", "-o needs a value")]
    #[case("@/none", "cannot read the options")]
    fn a_mistake_is_named(#[case] line: &str, #[case] reason: &str) {
        assert!(format!("{:#}", translated(line, Driver::Nvcc).unwrap_err()).contains(reason));
    }
}

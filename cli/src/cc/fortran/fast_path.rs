//! What a body may assume while its parameter `%fast` is true.
//!
//! Two things keep a plain loop from being vectorised: strides that are known only at run time, and
//! the test for the last iteration. The loop is therefore compiled twice. The fast copy has
//! neither, and the general copy runs the iterations for which the assumptions do not hold.

use std::collections::{HashMap, HashSet};
use std::fmt::Write;

use super::body::{Body, definition, locals, size_of_number};

/// Changes the body. Returns lines that set `%split` to the end of the iterations, from `%first` up
/// to `%end` of `%trips`, that the fast copy may run. `None` if one copy is enough.
pub fn specialise(body: &mut Body<'_>) -> Option<String> {
    let counter = body.counter;
    let checks = assume_contiguous(body);
    let spares_last = assume_not_last(body);
    if checks.is_empty() && !spares_last {
        return None;
    }
    let mut lines = String::from("  %contiguous.0 = and i1 true, true\n");
    for (number, Contiguous { load, layout, size }) in checks.iter().enumerate() {
        // An optional argument that is absent may have no descriptor. Any address then serves for
        // the load, since the body does not use the array.
        let _ = write!(
            lines,
            "{load}  %absent.{number} = icmp eq ptr %array.{number}, null
  %stride.{number}.at = getelementptr {layout}, ptr %array.{number}, i32 0, i32 7, i32 0, i32 2
  %stride.{number}.from = select i1 %absent.{number}, ptr %stride, ptr %stride.{number}.at
  %stride.{number}.found = load i64, ptr %stride.{number}.from
  %stride.{number} = freeze i64 %stride.{number}.found
  %unit.{number} = icmp eq i64 %stride.{number}, {size}
  %fits.{number} = or i1 %unit.{number}, %absent.{number}
  %contiguous.{} = and i1 %contiguous.{number}, %fits.{number}\n",
            number + 1
        );
    }
    let _ = write!(
        lines,
        "  %has.last = icmp eq {counter} %end, %trips
  %spared = select i1 %has.last, {counter} {}, {counter} 0
  %most = sub {counter} %end, %spared
  %split = select i1 %contiguous.{}, {counter} %most, {counter} %first\n",
        u8::from(spares_last),
        checks.len()
    );
    Some(lines)
}

/// The assumption that an array's first dimension has a stride of `size` bytes.
struct Contiguous<'a> {
    /// Lines that load the address of its descriptor.
    load: String,
    /// The descriptor's type.
    layout: &'a str,
    size: u32,
}

/// Makes the first stride of each assumed-shape array and pointer a constant.
fn assume_contiguous<'a>(body: &mut Body<'a>) -> Vec<Contiguous<'a>> {
    let first_stride = pattern!(
        r"^getelementptr (\{ ptr, i64, i32, i8, .*\}), ptr (%[\w.]+), i32 0, i32 7, i\d+ 0, i32 2$"
    );
    let (mut checks, mut seen, mut changes) = (Vec::new(), HashSet::new(), Vec::new());
    let mut origins = HashMap::new();
    for (value, instruction) in body.definitions() {
        let Some(address) = instruction.strip_prefix("load i64, ptr ") else { continue };
        let address = body.instruction(locals(address).next().unwrap_or_default());
        let Some(found) = first_stride.captures(address) else { continue };
        let (_, [layout, descriptor]) = found.extract();
        let Some(array) = *origins.entry(descriptor).or_insert_with(|| origin(body, descriptor))
        else {
            continue;
        };
        let load = body.load_member(array, &format!("%array.{}", checks.len()));
        let (Some(load), Some(size)) = (load, element_size(body, value)) else { continue };
        if seen.insert((array, size)) {
            checks.push(Contiguous { load, layout, size });
        }
        changes.push((value, size));
    }
    for (value, size) in changes {
        let loaded = format!("%loaded.{}", &value[1..]);
        let load = body.renamed(value, &loaded);
        body.redefine(
            value,
            format!("{load}\n  {value} = select i1 %fast, i64 {size}, i64 {loaded}"),
        );
    }
    checks
}

/// The descriptor that has, before the loop, what the body finds in `descriptor`. An assumed-shape
/// array's is read in place. A pointer's is copied to a temporary before each use.
fn origin<'a>(body: &Body<'a>, descriptor: &'a str) -> Option<&'a str> {
    let copy = pattern!(r"^  call void @llvm\.memcpy\S*\(ptr (\S+), ptr (\S+), ");
    let mut writers = body.users(descriptor).iter().filter(|it| !only_reads(body, it, descriptor));
    let Some(writer) = writers.next() else { return Some(descriptor) };
    let (_, [to, from]) = copy.captures(writer)?.extract();
    let is_constant = body.users(from).iter().all(|line| only_reads(body, line, from))
        && !body.calls_or_synchronises();
    (to == descriptor && writers.next().is_none() && is_constant).then_some(from)
}

/// Whether `line`, which uses `address`, leads to nothing but loads and copies from there.
fn only_reads(body: &Body<'_>, line: &str, address: &str) -> bool {
    match definition(line) {
        Some((field, instruction)) if instruction.starts_with("getelementptr ") => {
            body.users(field).iter().all(|line| only_reads(body, line, field))
        }
        Some((_, instruction)) => instruction.starts_with("load "),
        None => line.contains("@llvm.memcpy") && locals(line).next() != Some(address),
    }
}

/// The size of the number that is loaded or stored at an address which `value` goes into.
fn element_size(body: &Body<'_>, value: &str) -> Option<u32> {
    body.users(value).iter().find_map(|line| {
        let access = pattern!(r"^ *(?:%\S+ = load|store) (\{ \w+, \w+ \}|\w+)");
        if let Some(found) = access.captures(line) {
            return size_of_number(&found[1]);
        }
        let (result, instruction) = definition(line)?;
        let steps = ["mul ", "add ", "getelementptr i8, "];
        steps.iter().any(|it| instruction.starts_with(it)).then(|| element_size(body, result))?
    })
}

/// Makes each test for the last iteration false, and says whether there is one.
///
/// flang copies out `lastprivate` variables, and the counter of a `simd` loop, if one more step
/// would pass the bound.
fn assume_not_last(body: &mut Body<'_>) -> bool {
    let is_test = |instruction: &str| {
        let choice = pattern!(r"^select i1 \S+, i1 (%\w+), i1 (%\w+)$");
        let (_, [down, up]) = choice.captures(instruction)?.extract();
        let operands = body.instruction(down).strip_prefix("icmp slt ")?;
        let is_pair = body.instruction(up).strip_prefix("icmp sgt ")? == operands;
        Some(is_pair && body.comes_from_counter(locals(operands).next()?))
    };
    let selects = body.definitions().filter(|(_, it)| it.starts_with("select i1 "));
    let tests: Vec<_> = selects.filter(|(_, it)| is_test(it) == Some(true)).collect();
    for &(value, _) in &tests {
        let tested = format!("%tested.{}", &value[1..]);
        let test = body.renamed(value, &tested);
        body.redefine(value, format!("{test}\n  {value} = select i1 %fast, i1 false, i1 {tested}"));
    }
    !tests.is_empty()
}

#[cfg(test)]
mod tests {
    use super::*;

    const STRIDED: &str = "  %gep_a = getelementptr { ptr }, ptr %1, i32 0, i32 0
  %a = load ptr, ptr %gep_a, align 8
  %2 = getelementptr { ptr, i64, i32, i8, i8, i8, i8, [1 x [3 x i64]] }, ptr %a, i32 0, i32 7, i32 0, i32 2
  %3 = load i64, ptr %2, align 8, !tbaa !5
  %4 = mul nsw i64 %0, %3
  %5 = getelementptr i8, ptr @base, i64 %4
  store float 0.0, ptr %5, align 4
";

    const LAST: &str = "  %2 = mul i32 %0, 1
  %3 = add i32 %2, 1
  %4 = add i32 %3, 1
  %5 = icmp slt i32 %4, 9
  %6 = icmp sgt i32 %4, 9
  %7 = select i1 false, i1 %5, i1 %6
";

    #[test]
    fn a_stride_is_checked_for_the_size_that_is_assumed() {
        let mut body = Body::new("i64", STRIDED);
        assert!(specialise(&mut body).unwrap().contains("icmp eq i64 %stride.0, 4\n"));
        let lines = "  %loaded.3 = load i64, ptr %2, align 8, !tbaa !5\n  \
                     %3 = select i1 %fast, i64 4, i64 %loaded.3\n";
        assert!(body.text().contains(lines), "{}", body.text());
    }

    #[test]
    fn a_descriptor_that_may_change_is_not_trusted() {
        for writer in [
            "  store i64 8, ptr %2",
            "  call void @llvm.memcpy.p0.p0.i32(ptr %a, ptr @other, i32 48, i1 false)",
            "  call void @reshape(ptr %a)",
        ] {
            assert_eq!(specialise(&mut Body::new("i64", &format!("{STRIDED}{writer}"))), None);
        }
    }

    #[test]
    fn a_pointer_is_checked_where_it_is_copied_from_unless_a_call_may_move_it() {
        let text = format!(
            "  %gep_p = getelementptr {{ ptr, ptr }}, ptr %1, i32 0, i32 1
  %p = load ptr, ptr %gep_p, align 8
  call void @llvm.memcpy.p0.p0.i32(ptr %a, ptr %p, i32 48, i1 false)\n{STRIDED}"
        );
        let lines = specialise(&mut Body::new("i64", &text)).unwrap();
        assert!(
            lines.contains("%array.0.at = getelementptr { ptr, ptr }, ptr %shared, i32 0, i32 1")
        );
        assert_eq!(specialise(&mut Body::new("i64", &format!("{text}  call void @f()"))), None);
    }

    #[test]
    fn the_last_iteration_is_left_to_the_general_copy() {
        let mut body = Body::new("i32", LAST);
        assert!(specialise(&mut body).unwrap().contains("select i1 %has.last, i32 1, i32 0"));
        assert!(body.text().ends_with("  %7 = select i1 %fast, i1 false, i1 %tested.7\n"));

        let program_s_own = LAST.replace("mul i32 %0, 1", "load i32, ptr @i");
        assert_eq!(specialise(&mut Body::new("i32", &program_s_own)), None);
    }
}

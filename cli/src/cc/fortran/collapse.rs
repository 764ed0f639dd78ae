//! Gives a collapsed nest its inner loop back.
//!
//! flang numbers the nest's iterations in one sequence. The body divides that number by the width,
//! which is the innermost loop's trip count: the remainder is the column, and the quotient is the
//! row. Further levels divide the row again, and the optimiser moves that out of a loop over
//! columns.

use super::body::{Body, definition};

/// Rows of a constant width up to this get a loop of their own, which the optimiser can unroll.
const SHORT_ROW: u32 = 32;

pub struct Nest<'a> {
    /// The body's value that is the column.
    pub column: &'a str,
    counter: &'a str,
    /// Lines that define `%width`.
    width: String,
    has_short_rows: bool,
}

impl<'a> Nest<'a> {
    /// Has a collapsed body take its column in `%0` and its row in `%row`. Returns `None`, with no
    /// change, if the body is in any other form.
    pub fn take_row_and_column(body: &mut Body<'a>) -> Option<Self> {
        let counter = body.counter;
        let &[first, second] = body.users("%0") else { return None };
        let ((column, remainder), (row, quotient)) = (definition(first)?, definition(second)?);
        let width = remainder.strip_prefix(&format!("urem {counter} %0, "))?;
        if quotient != format!("udiv {counter} %0, {width}") {
            return None;
        }
        let has_short_rows = width.parse().is_ok_and(|width: u32| width <= SHORT_ROW);
        let width = body.load_invariant(width, "%width")?;
        body.redefine(column, format!("  {column} = add {counter} %0, 0"));
        body.redefine(row, format!("  {row} = add {counter} %row, 0"));
        Some(Self { column, counter, width, has_short_rows })
    }

    /// The blocks of a function that runs the iterations from `%first` up to `%end` by calls of
    /// `columns`. The first row and the last may be partial. There is at least one iteration.
    pub fn loop_over_rows(&self, columns: &str) -> String {
        let Self { counter, width, has_short_rows, .. } = self;
        // Each turn of `loop` runs one row, or else all the whole rows if they are short.
        format!(
            "entry:
{width}  %first.row = udiv {counter} %first, %width
  %first.column = urem {counter} %first, %width
  %count = sub {counter} %end, %first
  br label %loop
loop:
  %row = phi {counter} [ %first.row, %entry ], [ %next.row, %latch ]
  %from = phi {counter} [ %first.column, %entry ], [ 0, %latch ]
  %left = phi {counter} [ %count, %entry ], [ %rest, %latch ]
  %room = sub nuw {counter} %width, %from
  %is.partial = icmp ult {counter} %left, %room
  %length = select i1 %is.partial, {counter} %left, {counter} %room
  %is.whole = icmp eq {counter} %length, %width
  %is.short = and i1 %is.whole, {has_short_rows}
  br i1 %is.short, label %short.rows, label %one.row
one.row:
  %to = add nuw {counter} %from, %length
  call void {columns}({counter} %from, {counter} %to, ptr %shared, {counter} %row, i1 %fast)
  %after.row = add nuw {counter} %row, 1
  %after.length = sub nuw {counter} %left, %length
  br label %latch
short.rows:
  %rows = udiv {counter} %left, %width
  %after.rows = add nuw {counter} %row, %rows
  %remainder = urem {counter} %left, %width
  br label %short.row
short.row:
  %this = phi {counter} [ %row, %short.rows ], [ %next, %short.row ]
  call void {columns}({counter} 0, {counter} %width, ptr %shared, {counter} %this, i1 %fast)
  %next = add nuw {counter} %this, 1
  %has.more = icmp ne {counter} %next, %after.rows
  br i1 %has.more, label %short.row, label %latch
latch:
  %next.row = phi {counter} [ %after.row, %one.row ], [ %after.rows, %short.row ]
  %rest = phi {counter} [ %after.length, %one.row ], [ %remainder, %short.row ]
  %is.done = icmp eq {counter} %rest, 0
  br i1 %is.done, label %done, label %loop
done:
  ret void
"
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NEST: &str = "  %gep_n = getelementptr { ptr, i32 }, ptr %1, i32 0, i32 1
  %n = load i32, ptr %gep_n, align 4
  %2 = urem i32 %0, %n, !dbg !7
  %3 = udiv i32 %0, %n, !dbg !7
  %4 = urem i32 %3, 20
";

    #[test]
    fn the_innermost_division_goes() {
        let mut body = Body::new("i32", NEST);
        assert_eq!(
            Nest::take_row_and_column(&mut body).unwrap().width,
            "  %width.at = getelementptr { ptr, i32 }, ptr %shared, i32 0, i32 1\n  \
             %width = load i32, ptr %width.at\n"
        );
        let rest = "  %2 = add i32 %0, 0\n  %3 = add i32 %row, 0\n  %4 = urem i32 %3, 20\n";
        assert!(body.text().ends_with(rest), "{}", body.text());

        let constant = NEST.replace("%0, %n", "%0, 10");
        let nest = Nest::take_row_and_column(&mut Body::new("i32", &constant)).unwrap();
        assert_eq!((&*nest.width, nest.has_short_rows), ("  %width = add i32 10, 0\n", true));
    }

    #[test]
    fn any_other_form_is_left_alone() {
        for (from, to) in [
            ("udiv i32 %0, %n", "udiv i32 %0, 3"),
            ("urem i32 %3", "urem i32 %0"),
            ("ptr %1", "ptr @elsewhere"),
            ("urem i32 %0", "mul i32 %0"),
        ] {
            let text = NEST.replace(from, to);
            let mut body = Body::new("i32", &text);
            assert!(Nest::take_row_and_column(&mut body).is_none(), "{to}");
            assert_eq!(body.text(), text);
        }
    }
}

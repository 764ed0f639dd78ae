//! The process behind an `isolated` device, which only the library starts.

fn main() {
    davit_backends::isolated::child::serve()
}

//! Cutting PTX into tokens.

use winnow::Parser;
use winnow::combinator::{alt, opt, preceded, repeat};
use winnow::token::{any, none_of, one_of, take_till, take_until, take_while};

use super::Error;

/// A word, a number, a string or one other character. A word includes the modifiers that follow it
/// without a space, as in `ld.shared::cta.u32` and `%tid.x`. A directive is a word that starts with a dot.
#[derive(Clone, Copy)]
pub struct Token<'s> {
    pub text: &'s str,
    pub line: usize,
}

fn is_in_word(c: char) -> bool {
    c.is_ascii_alphanumeric() || matches!(c, '_' | '$' | '%')
}

fn blank(input: &mut &str) -> winnow::Result<()> {
    let space = take_while(1.., char::is_whitespace).void();
    let line = ("//", take_till(0.., '\n')).void();
    let block = ("/*", take_until(0.., "*/"), "*/").void();
    repeat(0.., alt((space, line, block))).parse_next(input)
}

fn token<'s>(input: &mut &'s str) -> winnow::Result<&'s str> {
    let part = || take_while(1.., is_in_word);
    let digits = || take_while(1.., |c: char| c.is_ascii_digit());
    let exponent = (one_of(['e', 'E']), opt(one_of(['+', '-'])), digits());
    let decimal = (digits(), '.', opt(digits()), opt(exponent)).void();
    let word = (part(), repeat(0.., preceded(alt((".", "::")), part())).map(|()| ())).void();
    let character = alt((preceded('\\', any), none_of('"')));
    let string = ('"', repeat(0.., character).map(|()| ()), '"').void();
    let other = none_of('"').void();
    alt((decimal, word, ('.', part()).void(), string, other)).take().parse_next(input)
}

pub fn tokens(mut source: &str) -> Result<Vec<Token<'_>>, Error> {
    let (mut tokens, mut line) = (Vec::new(), 1);
    loop {
        line += blank.take().parse_next(&mut source).map_or(0, |it| it.matches('\n').count());
        if source.is_empty() {
            return Ok(tokens);
        }
        if source.starts_with("/*") {
            return Err(Error { line, message: "a comment does not end".into() });
        }
        let unended = |_| Error { line, message: "a string does not end".into() };
        tokens.push(Token { text: token(&mut source).map_err(unended)?, line });
    }
}

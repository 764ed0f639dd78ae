//! What an instruction that has trapped was doing to memory.

use std::ops::Range;

use iced_x86::{
    Decoder, DecoderOptions, FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpAccess,
    OpKind, Register,
};
use libc::ucontext_t;

use super::memory::{PAGE, bytes_at};

/// How far on the use of a loaded vector is looked for.
const LOOKAHEAD: usize = 256;
/// Parts of the names of instructions that may drop some of a vector's elements.
const SELECTIVE: [&str; 18] = [
    "align", "and", "blend", "dq", "dup", "extr", "gather", "hlps", "ins", "lhps", "mask", "movd",
    "movq", "movs", "pack", "perm", "shuf", "unpck",
];
/// Where a context has the general registers, in the order of their numbers.
const REGISTERS: [i32; 16] = {
    use libc::*;
    [
        REG_RAX, REG_RCX, REG_RDX, REG_RBX, REG_RSP, REG_RBP, REG_RSI, REG_RDI, REG_R8, REG_R9,
        REG_R10, REG_R11, REG_R12, REG_R13, REG_R14, REG_R15,
    ]
};

/// What becomes of the bytes that are read. A compiler may load a whole vector for the sake of a
/// few elements, or copy a struct with its padding.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// They are one value, or all are computed with.
    Used,
    /// They are stored elsewhere.
    Copied,
    Unknown,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Access {
    /// Within one page.
    pub range: Range<usize>,
    pub read: Option<Purpose>,
    pub is_write: bool,
    /// It may touch only some of the bytes.
    pub is_masked: bool,
}

fn is_vector_move(instruction: &Instruction) -> bool {
    let name = format!("{:?}", instruction.mnemonic()).to_lowercase();
    ["movap", "movup", "movdq", "movnt", "lddqu"]
        .iter()
        .any(|it| name.trim_start_matches('v').starts_with(it))
}

/// Follows a vector from `load` to the first instruction that does more than move it.
fn purpose(load: Instruction, rest: &mut Decoder<'_>) -> Purpose {
    let (mut user, mut factory) = (load, InstructionInfoFactory::new());
    while is_vector_move(&user) && user.op_mask() == Register::None {
        if user.op0_kind() == OpKind::Memory {
            return Purpose::Copied;
        }
        let holder = user.op0_register().full_register();
        let mut block = rest.iter().take_while(|it| it.flow_control() == FlowControl::Next);
        let mentions = |it: &Instruction| {
            factory
                .info(it)
                .used_registers()
                .iter()
                .any(|used| used.register().full_register() == holder)
        };
        let Some(next) = block.find(mentions) else { return Purpose::Unknown };
        user = next;
    }
    let name = format!("{:?}", user.mnemonic()).to_lowercase();
    let is_selective = !name.contains("cvt") && SELECTIVE.iter().any(|part| name.contains(part));
    if is_selective || user.op_mask() != Register::None { Purpose::Unknown } else { Purpose::Used }
}

impl Access {
    /// That of the instruction at the start of `code`, which touched `addr`.
    fn decode(
        code: &[u8],
        ip: usize,
        addr: usize,
        is_write: bool,
        register: impl Fn(usize) -> u64,
    ) -> Self {
        let mut decoder = Decoder::with_ip(64, code, ip as u64, DecoderOptions::NONE);
        let (instruction, mut factory) = (decoder.decode(), InstructionInfoFactory::new());
        let value = |name: Register, _, _| match name {
            _ if name.is_gpr64() => Some(register(name.number())),
            Register::DS | Register::ES | Register::SS | Register::CS => Some(0),
            _ => None,
        };
        let found = factory.info(&instruction).used_memory().iter().find_map(|used| {
            let start = used.virtual_address(0, value)? as usize;
            let range = start..start.checked_add(used.memory_size().size())?;
            range.contains(&addr).then_some((range, used.access()))
        });
        // A gather, a scatter or a repeated move.
        let Some((range, how)) = found else {
            let read = (!is_write).then_some(Purpose::Used);
            return Self { range: addr..addr + 1, read, is_write, is_masked: false };
        };
        // An exchange is how a store is made sequentially consistent.
        let is_read = !matches!(how, OpAccess::Write | OpAccess::CondWrite)
            && instruction.mnemonic() != Mnemonic::Xchg;
        let is_masked = instruction.op_mask() != Register::None
            || format!("{:?}", instruction.mnemonic()).contains("askmov");
        let is_scalar = range.len() <= 10;
        let read = is_read
            .then(|| if is_scalar { Purpose::Used } else { purpose(instruction, &mut decoder) });
        let page = addr / PAGE * PAGE;
        let range = range.start.max(page)..range.end.min(page + PAGE);
        Self {
            range,
            read,
            is_write: !matches!(how, OpAccess::Read | OpAccess::CondRead),
            is_masked,
        }
    }

    /// # Safety
    /// The context is that of a page fault at `addr`.
    pub unsafe fn of_trap(context: &ucontext_t, addr: usize) -> Self {
        let register = |at: i32| context.uc_mcontext.gregs[at as usize] as u64;
        let (ip, is_write) = (register(libc::REG_RIP) as usize, register(libc::REG_ERR) & 2 != 0);
        // SAFETY: the instruction has been fetched, and an object's code is never its last page.
        let code = unsafe { bytes_at(ip..ip + LOOKAHEAD) };
        Self::decode(code, ip, addr, is_write, |number| register(REGISTERS[number]))
    }
}

#[cfg(test)]
mod tests {
    use super::Purpose::*;
    use super::*;

    #[test]
    fn an_access_has_its_extent_and_purpose() {
        const LOAD: [u8; 3] = [0x0f, 0x10, 0x07]; // movups xmm0, [rdi]
        for (code, len, read, is_write) in [
            (&[0x8b, 0x07][..], 4, Some(Used), false), // mov eax, [rdi]
            (&[0x48, 0x89, 0x07], 8, None, true),      // mov [rdi], rax
            (&[0x01, 0x07], 4, Some(Used), true),      // add [rdi], eax
            (&[0x87, 0x07], 4, None, true),            // xchg [rdi], eax
            (&[0x0f, 0x58, 0x07], 16, Some(Used), false), // addps xmm0, [rdi]
            (&[LOAD, [0x0f, 0x58, 0xc8]].concat(), 16, Some(Used), false), // addps xmm1, xmm0
            (&[LOAD, [0x0f, 0x11, 0x06]].concat(), 16, Some(Copied), false), // movups [rsi], xmm0
            (&[LOAD, [0x0f, 0x14, 0xc1]].concat(), 16, Some(Unknown), false), // unpcklps xmm0, xmm1
            (&[LOAD, [0xc3, 0x90, 0x90]].concat(), 16, Some(Unknown), false), // ret
        ] {
            let access = Access::decode(code, 0, 0x1002, is_write, |number| {
                [0, 0x1000][usize::from(number == 7)]
            });
            assert_eq!(
                access,
                Access { range: 0x1000..0x1000 + len, read, is_write, is_masked: false },
                "{code:x?}"
            );
        }
    }

    #[test]
    fn a_mask_of_either_sort_is_seen() {
        for (code, is_masked) in [
            (&[0xc5, 0xfc, 0x11, 0x07][..], false),  // vmovups [rdi], ymm0
            (&[0xc4, 0xe2, 0x75, 0x2e, 0x07], true), // vmaskmovps [rdi], ymm1, ymm0
            (&[0x62, 0xf1, 0x7c, 0x29, 0x11, 0x07], true), // vmovups [rdi]{k1}, ymm0
        ] {
            let access = Access::decode(code, 0, 0x1002, true, |_| 0x1000);
            assert_eq!((access.range, access.is_masked), (0x1000..0x1020, is_masked), "{code:x?}");
        }
    }
}

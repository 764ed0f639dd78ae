//! The C API's enumerations.

macro_rules! codes {
    ($(#[$doc:meta])* $name:ident { $($variant:ident = $number:literal),* $(,)? }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum $name {
            $($variant = $number,)*
            /// One that Davit has no use for.
            Other = -1,
        }

        impl $name {
            pub(super) fn from_code(code: u32) -> Self {
                match code {
                    $($number => Self::$variant,)*
                    _ => Self::Other,
                }
            }
        }
    };
}

codes! {
    /// An opcode.
    Op {
        Ret = 1, Br = 2, Unreachable = 7, Add = 8, FAdd = 9, Sub = 10, FSub = 11, Mul = 12, FMul = 13,
        UDiv = 14, SDiv = 15, FDiv = 16, URem = 17, SRem = 18, FRem = 19, Shl = 20, LShr = 21, AShr = 22,
        And = 23, Or = 24, Xor = 25, Alloca = 26, Load = 27, Store = 28, Gep = 29, Trunc = 30, ZExt = 31,
        SExt = 32, FpToUi = 33, FpToSi = 34, UiToFp = 35, SiToFp = 36, FpTrunc = 37, FpExt = 38,
        PtrToInt = 39, IntToPtr = 40, BitCast = 41, ICmp = 42, FCmp = 43, Phi = 44, Call = 45, Select = 46,
        ExtractValue = 53, InsertValue = 54, Fence = 55, CmpXchg = 56, AtomicRmw = 57, AddrSpaceCast = 60,
        FNeg = 66, Freeze = 68,
    }
}

codes! {
    /// The predicate of an `icmp`, or from `Oeq` on of an `fcmp`.
    Compare {
        Eq = 32, Ne = 33, Ugt = 34, Uge = 35, Ult = 36, Ule = 37, Sgt = 38, Sge = 39, Slt = 40, Sle = 41,
        Oeq = 1, Ogt = 2, Oge = 3, Olt = 4, Ole = 5, One = 6, Ord = 7, Uno = 8, FUeq = 9, FUgt = 10,
        FUge = 11, FUlt = 12, FUle = 13, FUne = 14, Never = 0, Always = 15,
    }
}

codes! {
    /// The operation of an `atomicrmw`.
    Atomic {
        Xchg = 0, Add = 1, Sub = 2, And = 3, Or = 5, Xor = 6, Max = 7, Min = 8, UMax = 9, UMin = 10,
        FAdd = 11, Increment = 15, Decrement = 16,
    }
}

codes! {
    /// A global's linkage.
    Linkage {
        External = 0, LinkOnce = 2, LinkOnceOdr = 3, Weak = 5, WeakOdr = 6, Internal = 8, Private = 9,
        ExternalWeak = 12,
    }
}

impl Op {
    pub fn is_binary(self) -> bool {
        (Self::Add as i32..=Self::Xor as i32).contains(&(self as i32))
    }

    pub fn is_cast(self) -> bool {
        (Self::Trunc as i32..=Self::BitCast as i32).contains(&(self as i32))
    }

    pub fn is_division(self) -> bool {
        matches!(self, Self::UDiv | Self::SDiv | Self::URem | Self::SRem)
    }

    /// Whether its result follows from its operands alone, lane by lane.
    pub fn is_arithmetic(self) -> bool {
        use Op::*;
        self.is_binary()
            || self.is_cast()
            || matches!(self, Gep | ICmp | FCmp | Select | FNeg | Freeze)
    }
}

//! Types, and their constants.

use super::api::*;

const VOID: u32 = 0;
const HALF: u32 = 1;
const FLOAT: u32 = 2;
const DOUBLE: u32 = 3;
const INTEGER: u32 = 8;
const STRUCT: u32 = 10;
const POINTER: u32 = 12;
const VECTOR: u32 = 13;

impl Type {
    pub fn is_void(self) -> bool {
        GetTypeKind(self) == VOID
    }

    pub fn is_int(self) -> bool {
        GetTypeKind(self) == INTEGER
    }

    pub fn is_float(self) -> bool {
        matches!(GetTypeKind(self), HALF | FLOAT | DOUBLE)
    }

    pub fn is_pointer(self) -> bool {
        GetTypeKind(self) == POINTER
    }

    pub fn address_space(self) -> u32 {
        GetPointerAddressSpace(self)
    }

    /// The width of a number or pointer, and else zero.
    pub fn bits(self) -> u32 {
        match GetTypeKind(self) {
            INTEGER => GetIntTypeWidth(self),
            HALF => 16,
            FLOAT => 32,
            DOUBLE | POINTER => 64,
            _ => 0,
        }
    }

    /// Whether a vector of it is like an array of it, or is a mask.
    pub fn is_element(self) -> bool {
        matches!(self.bits(), 1 | 8 | 16 | 32 | 64)
    }

    /// The length, if it is a vector.
    pub fn lanes(self) -> Option<usize> {
        (GetTypeKind(self) == VECTOR).then(|| GetVectorSize(self) as usize)
    }

    /// The type of a vector's elements, or else itself.
    pub fn scalar(self) -> Self {
        self.lanes().map_or(self, |_| self.element())
    }

    /// Of an array or vector.
    pub fn element(self) -> Self {
        GetElementType(self)
    }

    /// Of a struct.
    pub fn fields(self) -> Option<Vec<Self>> {
        let field = |index| StructGetTypeAtIndex(self, index);
        (GetTypeKind(self) == STRUCT)
            .then(|| (0..CountStructElementTypes(self)).map(field).collect())
    }

    pub fn vector(self, lanes: usize) -> Self {
        VectorType(self, lanes as u32)
    }

    pub fn array(self, len: u64) -> Self {
        ArrayType2(self, len)
    }

    /// A vector of it if `other` is one.
    pub fn like(self, other: Self) -> Self {
        other.lanes().map_or(self, |lanes| self.vector(lanes))
    }

    /// The type of functions that return it.
    pub fn function(self, parameters: &[Self]) -> Self {
        FunctionType(self, parameters.as_ptr(), parameters.len() as u32, 0)
    }

    fn in_every_lane(self, value: Value) -> Value {
        self.lanes().map_or(value, |lanes| Value::vector(&vec![value; lanes]))
    }

    /// An integer, or a vector of equal ones. It is truncated to fit.
    pub fn int(self, value: i64) -> Value {
        let unused = 64 - self.scalar().bits().min(64);
        self.in_every_lane(ConstInt(self.scalar(), (value << unused >> unused) as u64, 1))
    }

    pub fn float(self, value: f64) -> Value {
        self.in_every_lane(ConstReal(self.scalar(), value))
    }

    /// A vector of these integers.
    pub fn ints(self, values: impl IntoIterator<Item = i64>) -> Value {
        Value::vector(&values.into_iter().map(|it| self.int(it)).collect::<Vec<_>>())
    }

    pub fn zero(self) -> Value {
        ConstNull(self)
    }

    pub fn poison(self) -> Value {
        GetPoison(self)
    }
}

impl std::fmt::Display for Type {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&owned(PrintTypeToString(*self)))
    }
}

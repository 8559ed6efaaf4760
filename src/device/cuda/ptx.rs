//! Writes the kernel of a built-in reduction as PTX, which the driver compiles.
//!
//! A thread loads one element from each rank, and combines them by the reduction tree. Each step
//! mirrors that in `op`. Every rounding is spelled out, so that the driver fuses none of them.

use crate::op::{BuiltIn, Type};
use raben_algorithms::tree::Node;

/// What a kernel is for. It takes a count, the result's address, and then each rank's operand's.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Recipe {
    pub element: Type,
    pub operator: BuiltIn,
    pub ranks: usize,
}

/// One number in an element. In a register it has at least 32 bits.
#[derive(Clone, Copy, PartialEq)]
enum Field {
    Unsigned(usize),
    Signed(usize),
    Float(usize),
    /// With its name in PTX.
    Half(&'static str),
    Bool,
}

type Register = String;

/// The registers of an element's fields.
type Value = Vec<Register>;

struct Writer {
    recipe: Recipe,
    fields: Vec<Field>,
    lines: Vec<String>,
}

impl Recipe {
    pub fn element_size(self) -> usize {
        self.fields().iter().map(|field| field.bits() / 8).sum()
    }

    pub(super) fn ptx(self) -> String {
        let Self { element, operator, ranks } = self;
        let mut writer = Writer { recipe: self, fields: self.fields(), lines: Vec::new() };
        let total = writer.value(&Node::root(ranks));
        writer.store(total);
        let operands: String = (0..ranks).map(|rank| format!(", .param .u64 rank{rank}")).collect();
        let (size, body) = (self.element_size(), writer.lines.join("\n"));
        let target = if element == Type::Bf16 { 80 } else { 70 };
        format!(
            "// {operator} of {element} over {ranks}
            .version 7.0
            .target sm_{target}
            .address_size 64
            .visible .entry reduce(.param .u64 count, .param .u64 result{operands}) {{
                .reg .b32 %block, %threads, %thread;
                .reg .b64 %index, %count, %offset;
                .reg .pred %is_past;
                mov.u32 %block, %ctaid.x;
                mov.u32 %threads, %ntid.x;
                mov.u32 %thread, %tid.x;
                mad.lo.u32 %thread, %block, %threads, %thread;
                cvt.u64.u32 %index, %thread;
                ld.param.u64 %count, [count];
                setp.ge.u64 %is_past, %index, %count;
                @%is_past ret;
                mul.lo.u64 %offset, %index, {size};
                {body}
                ret;
            }}"
        )
    }

    fn fields(self) -> Vec<Field> {
        let first = match self.element {
            Type::U8 => Field::Unsigned(8),
            Type::U16 => Field::Unsigned(16),
            Type::U32 => Field::Unsigned(32),
            Type::U64 => Field::Unsigned(64),
            Type::I8 => Field::Signed(8),
            Type::I16 => Field::Signed(16),
            Type::I32 => Field::Signed(32),
            Type::I64 => Field::Signed(64),
            Type::F16 => Field::Half("f16"),
            Type::Bf16 => Field::Half("bf16"),
            Type::F32 | Type::ComplexF32 => Field::Float(32),
            Type::F64 | Type::ComplexF64 => Field::Float(64),
            Type::Bool => Field::Bool,
        };
        match (self.element, self.operator) {
            (Type::ComplexF32 | Type::ComplexF64, _) => vec![first, first],
            (_, BuiltIn::MinLoc | BuiltIn::MaxLoc) => vec![first, Field::Signed(32)],
            _ => vec![first],
        }
    }
}

impl Field {
    fn bits(self) -> usize {
        match self {
            Self::Unsigned(bits) | Self::Signed(bits) | Self::Float(bits) => bits,
            Self::Half(_) => 16,
            Self::Bool => 8,
        }
    }

    /// The letter of its type in PTX.
    fn class(self) -> char {
        match self {
            Self::Unsigned(_) | Self::Bool => 'u',
            Self::Signed(_) => 's',
            Self::Float(_) | Self::Half(_) => 'f',
        }
    }

    fn wide(self) -> usize {
        self.bits().max(32)
    }
}

/// The width of a register that holds a truth.
const PREDICATE: usize = 1;

impl Writer {
    /// Adds an instruction, whose result goes to a new register of so many bits.
    fn put(&mut self, bits: usize, instruction: &str, operands: &[&str]) -> Register {
        let register = self.declare(bits);
        self.lines.push(format!("{instruction} {register}, {};", operands.join(", ")));
        register
    }

    fn declare(&mut self, bits: usize) -> Register {
        let register = format!("%r{}", self.lines.len());
        let kind = if bits == PREDICATE { "pred".into() } else { format!("b{bits}") };
        self.lines.push(format!(".reg .{kind} {register};"));
        register
    }

    /// An instruction on the first field's numbers.
    fn compute(&mut self, instruction: &str, operands: &[&str]) -> Register {
        let (class, bits) = (self.fields[0].class(), self.fields[0].wide());
        let result = if instruction.starts_with("setp") { PREDICATE } else { bits };
        self.put(result, &format!("{instruction}.{class}{bits}"), operands)
    }

    /// An instruction on their bits.
    fn bitwise(&mut self, instruction: &str, operands: &[&str]) -> Register {
        let bits = self.fields[0].wide();
        let result = if instruction.starts_with("setp") { PREDICATE } else { bits };
        self.put(result, &format!("{instruction}.b{bits}"), operands)
    }

    fn value(&mut self, node: &Node) -> Value {
        let Some([left, right]) = node.children() else { return self.load(node.members().start) };
        let (left, right) = (self.value(&left), self.value(&right));
        match (self.recipe.operator, &left[..], &right[..]) {
            (BuiltIn::MinLoc, ..) => self.locate(BuiltIn::Min, &left, &right),
            (BuiltIn::MaxLoc, ..) => self.locate(BuiltIn::Max, &left, &right),
            (BuiltIn::Product, [a, b], [c, d]) => {
                let [ac, bd, ad, bc] =
                    [(a, c), (b, d), (a, d), (b, c)].map(|(x, y)| self.compute("mul.rn", &[x, y]));
                vec![self.compute("sub.rn", &[&ac, &bd]), self.compute("add.rn", &[&ad, &bc])]
            }
            (operator, ..) => {
                left.iter().zip(&right).map(|(a, b)| self.combine(operator, a, b)).collect()
            }
        }
    }

    fn combine(&mut self, operator: BuiltIn, a: &str, b: &str) -> Register {
        let result = match (operator, self.fields[0].class() == 'f') {
            (BuiltIn::Sum | BuiltIn::Mean, true) => self.compute("add.rn", &[a, b]),
            (BuiltIn::Sum | BuiltIn::Mean, false) => self.compute("add", &[a, b]),
            (BuiltIn::Product, true) => self.compute("mul.rn", &[a, b]),
            (BuiltIn::Product, false) => self.compute("mul.lo", &[a, b]),
            (BuiltIn::Min | BuiltIn::MinLoc, true) => self.minimum(a, b),
            (BuiltIn::Min | BuiltIn::MinLoc, false) => self.compute("min", &[a, b]),
            (BuiltIn::Max | BuiltIn::MaxLoc, true) => {
                let [a, b] = [a, b].map(|value| self.compute("neg", &[value]));
                let least = self.minimum(&a, &b);
                self.compute("neg", &[&least])
            }
            (BuiltIn::Max | BuiltIn::MaxLoc, false) => self.compute("max", &[a, b]),
            (BuiltIn::BitAnd | BuiltIn::And, _) => self.bitwise("and", &[a, b]),
            (BuiltIn::BitOr | BuiltIn::Or, _) => self.bitwise("or", &[a, b]),
            (BuiltIn::BitXor | BuiltIn::Xor, _) => self.bitwise("xor", &[a, b]),
        };
        let Field::Half(name) = self.fields[0] else { return result };
        let rounded = self.put(16, &format!("cvt.rn.{name}.f32"), &[&result]);
        self.widen(name, &rounded)
    }

    fn minimum(&mut self, a: &str, b: &str) -> Register {
        let [first, second] = [(a, b), (b, a)].map(|(a, b)| {
            let is_less = self.compute("setp.lt", &[a, b]);
            self.bitwise("selp", &[a, b, &is_less])
        });
        self.bitwise("or", &[&first, &second])
    }

    fn locate(&mut self, pick: BuiltIn, left: &Value, right: &Value) -> Value {
        let best = self.combine(pick, &left[0], &right[0]);
        let [left_is_best, right_is_best] = [&left[0], &right[0]].map(|value| {
            let is_same = self.bitwise("setp.eq", &[value, &best]);
            match self.fields[0].class() {
                'f' => self.compute("setp.nan.or", &[value, value, &is_same]),
                _ => is_same,
            }
        });
        let left_is_not = format!("!{left_is_best}");
        let beats_left =
            self.put(PREDICATE, "setp.lt.or.s32", &[&right[1], &left[1], &left_is_not]);
        let wins = self.put(PREDICATE, "and.pred", &[&right_is_best, &beats_left]);
        let value = self.bitwise("selp", &[&right[0], &left[0], &wins]);
        vec![value, self.put(32, "selp.b32", &[&right[1], &left[1], &wins])]
    }

    fn widen(&mut self, name: &str, half: &str) -> Register {
        if name == "f16" {
            return self.put(32, "cvt.f32.f16", &[half]);
        }
        let low = self.put(32, "cvt.u32.u16", &[half]);
        self.put(32, "shl.b32", &[&low, "16"])
    }

    /// Where each field of this thread's element is, with its two halves apart if it is unaligned.
    fn places(&mut self, parameter: &str) -> Vec<(Field, Vec<String>)> {
        let generic = self.put(64, "ld.param.u64", &[&format!("[{parameter}]")]);
        let start = self.put(64, "cvta.to.global.u64", &[&generic]);
        let element = self.put(64, "add.u64", &[&start, "%offset"]);
        let (alignment, mut end) = (1 << self.recipe.element_size().trailing_zeros(), 0);
        let place = |&field: &Field| {
            let bytes = end..end + field.bits() / 8;
            end = bytes.end;
            (field, bytes.step_by(alignment).map(|at| format!("[{element}+{at}]")).collect())
        };
        self.fields.iter().map(place).collect()
    }

    fn load(&mut self, rank: usize) -> Value {
        let places = self.places(&format!("rank{rank}"));
        places.iter().map(|(field, parts)| self.load_field(*field, parts)).collect()
    }

    fn load_field(&mut self, field: Field, parts: &[String]) -> Register {
        let (class, bits) = (field.class(), field.bits());
        let value = match (field, parts) {
            (_, [low, high]) => {
                let load = format!("ld.global.b{}", bits / 2);
                let [low, high] = [low, high].map(|part| self.put(bits / 2, &load, &[part]));
                self.put(bits, &format!("mov.b{bits}"), &[&format!("{{{low}, {high}}}")])
            }
            (Field::Half(name), _) => {
                let half = self.put(16, "ld.global.b16", &[&parts[0]]);
                self.widen(name, &half)
            }
            _ => self.put(field.wide(), &format!("ld.global.{class}{bits}"), &[&parts[0]]),
        };
        let is_true = match (field, self.recipe.operator) {
            (Field::Bool, _) => self.bitwise("setp.eq", &[&value, "1"]),
            (_, BuiltIn::And | BuiltIn::Or | BuiltIn::Xor) => {
                self.bitwise("setp.ne", &[&value, "0"])
            }
            _ => return value,
        };
        self.bitwise("selp", &["1", "0", &is_true])
    }

    fn store(&mut self, total: Value) {
        for ((field, parts), mut value) in self.places("result").into_iter().zip(total) {
            if self.recipe.operator == BuiltIn::Mean {
                let ranks = format!("{}.0", self.recipe.ranks);
                value = self.compute("div.rn", &[&value, &ranks]);
            }
            if let Field::Half(name) = field {
                value = self.put(16, &format!("cvt.rn.{name}.f32"), &[&value]);
            }
            let (bits, mut pieces) = (field.bits() / parts.len(), vec![value.clone()]);
            if parts.len() == 2 {
                pieces = vec![self.declare(bits), self.declare(bits)];
                self.lines.push(format!("mov.b{} {{{}}}, {value};", 2 * bits, pieces.join(", ")));
            }
            for (part, piece) in parts.iter().zip(pieces) {
                self.lines.push(format!("st.global.b{bits} {part}, {piece};"));
            }
        }
    }
}

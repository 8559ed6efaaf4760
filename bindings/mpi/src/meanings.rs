//! What a call's handles stand for. Programs repeat them, so the answers are kept.

use crate::abi::Handle;
use crate::datatype::Datatype;
use crate::layout::FREED;
use crate::library::Library;
use crate::report::Reason;
use raben::op::{Reduction, Type};
use std::sync::atomic::Ordering::Relaxed;

/// The meanings of a program's own that are worth searching.
const MOST: usize = 32;

pub struct Meaning {
    handles: (Handle, Option<Handle>),
    pub datatype: Datatype,
    pub reduction: Reduction,
}

#[derive(Default)]
pub struct Meanings {
    predefined: Vec<Meaning>,
    /// Those with a program's own datatype or operator, since so many datatypes had been freed.
    own: Vec<Meaning>,
    freed: usize,
}

impl Meanings {
    /// Calls that only move elements go by bytes, since ranks may describe those differently.
    #[inline(always)]
    pub fn find(
        &mut self,
        library: &'static Library,
        datatype: Handle,
        op: Option<Handle>,
        comm: Handle,
    ) -> Result<&Meaning, Reason> {
        let handles = (library.abi.clean(datatype), op.map(|op| library.abi.clean(op)));
        match self.predefined.iter().position(|known| known.handles == handles) {
            Some(at) => Ok(&self.predefined[at]),
            None => self.find_own(library, handles, comm),
        }
    }

    /// An operator is called by its handle, so that may come round again.
    #[inline(never)]
    fn find_own(
        &mut self,
        library: &'static Library,
        handles @ (datatype, op): (Handle, Option<Handle>),
        comm: Handle,
    ) -> Result<&Meaning, Reason> {
        let freed = FREED.load(Relaxed);
        if std::mem::replace(&mut self.freed, freed) != freed || self.own.len() > MOST {
            self.own.clear();
        }
        if let Some(at) = self.own.iter().position(|known| known.handles == handles) {
            return Ok(&self.own[at]);
        }
        let datatype = Datatype::of(library, datatype, comm)?;
        let reduction = op.map_or(Ok(Reduction::moving(Type::U8)), |op| {
            datatype.clone().reduction(library, op, comm)
        })?;
        let meaning = Meaning { handles, datatype, reduction };
        let is_predefined = |op| library.operators.iter().any(|known| known.0 == op);
        Ok(match meaning.datatype.class.is_some() && op.is_none_or(is_predefined) {
            true => self.predefined.push_mut(meaning),
            false => self.own.push_mut(meaning),
        })
    }
}

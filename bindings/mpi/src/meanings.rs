//! What a call's handles stand for. Programs repeat them, so the answers are kept.

use crate::abi::Handle;
use crate::datatype::Datatype;
use crate::host::Host;
use crate::report::Reason;
use raben::op::Reduction;

pub struct Meaning {
    handles: (Handle, Option<Handle>),
    pub datatype: Datatype,
    pub reduction: Reduction,
}

#[derive(Default)]
pub struct Meanings {
    predefined: Vec<Meaning>,
    /// The handles of a program's own come round again, so this serves one call.
    own: Option<Meaning>,
}

impl Meanings {
    /// Calls that only move elements go by bytes, since ranks may describe those differently.
    #[inline(always)]
    pub fn find(
        &mut self,
        host: &'static Host,
        datatype: Handle,
        op: Option<Handle>,
        comm: Handle,
    ) -> Result<&Meaning, Reason> {
        let handles = (host.abi.clean(datatype), op.map(|op| host.abi.clean(op)));
        match self.predefined.iter().position(|known| known.handles == handles) {
            Some(at) => Ok(&self.predefined[at]),
            None => self.add(host, handles, comm),
        }
    }

    #[cold]
    fn add(
        &mut self,
        host: &'static Host,
        handles @ (datatype, op): (Handle, Option<Handle>),
        comm: Handle,
    ) -> Result<&Meaning, Reason> {
        let datatype = Datatype::of(host, datatype)?;
        let reduction =
            op.map_or(Ok(Reduction::opaque(1)), |op| datatype.reduction(host, op, comm))?;
        let meaning = Meaning { handles, datatype, reduction };
        let is_predefined = |op| host.operators.iter().any(|known| known.0 == op);
        Ok(match datatype.class.is_some() && op.is_none_or(is_predefined) {
            true => self.predefined.push_mut(meaning),
            false => self.own.insert(meaning),
        })
    }
}

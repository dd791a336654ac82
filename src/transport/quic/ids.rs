//! Connection ids, which name their worker, and the stateless resets for those that nobody owns.

use std::sync::Arc;
use std::time::Duration;

use quinn_proto::{ConnectionId, ConnectionIdGenerator, InvalidCid};

use crate::sys::id_steering::{ID_LEN, IdOwner};
use crate::transport::generation::Generation;

#[derive(Clone)]
pub(super) struct Ids {
    generation: Arc<Generation>,
    owner: IdOwner,
}

impl Ids {
    pub(super) fn new(generation: &Arc<Generation>, worker: u16) -> Self {
        Self {
            generation: Arc::clone(generation),
            owner: IdOwner { generation: generation.number, worker },
        }
    }
}

impl ConnectionIdGenerator for Ids {
    fn generate_cid(&mut self) -> ConnectionId {
        let mut random = [0; ID_LEN];
        aws_lc_rs::rand::fill(&mut random).expect("AWS-LC aborts if it has no randomness");
        ConnectionId::new(&self.owner.stamp(random))
    }

    /// A packet for an unknown connection draws a reset only if this accepts its id. A batch of
    /// datagrams is steered by its first, so the id may belong to a connection of another worker.
    fn validate(&self, id: &ConnectionId) -> Result<(), InvalidCid> {
        let may_reset =
            |owner: &IdOwner| *owner == self.owner || self.generation.has_gone(owner.generation);
        IdOwner::of(id).filter(may_reset).map(drop).ok_or(InvalidCid)
    }

    fn cid_len(&self) -> usize {
        ID_LEN
    }

    fn cid_lifetime(&self) -> Option<Duration> {
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_own_ids_and_those_of_a_process_that_has_gone_draw_a_reset() {
        let id =
            |number, worker| Ids::new(&Arc::new(Generation::new(number)), worker).generate_cid();
        let generation = Arc::new(Generation::new(5));
        let ids = Ids::new(&generation, 1);
        let resets =
            || [id(5, 1), id(5, 0), id(4, 1), id(3, 1)].map(|id| ids.validate(&id).is_ok());
        assert_eq!(resets(), [true, false, false, false]);
        generation.set_others(Some(vec![4]));
        assert_eq!(resets(), [true, false, false, true]);
    }
}

//! A slab of connections, whose ids do not outlive them.

/// A slot and its generation, so that an id never names the slot's next connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct ConnId(u64);

impl ConnId {
    /// The slot's index. Indexes are small and dense, because free slots are used again.
    #[inline]
    pub(crate) fn index(self) -> usize {
        self.0 as u32 as usize
    }

    #[inline]
    pub(crate) fn token(self) -> u64 {
        self.0
    }

    #[inline]
    pub(crate) fn from_token(token: u64) -> Self {
        Self(token)
    }
}

/// How many connections a table has room for at first. Room that is not used takes no page, whereas
/// a small table that grows leaves its earlier copies behind in the heap.
pub(crate) const FIRST_CAPACITY: usize = 16 * 1024;

pub(crate) struct Table<T> {
    slots: Vec<(ConnId, Option<T>)>,
    free: Vec<u32>,
}

impl<T> Table<T> {
    pub(crate) fn new() -> Self {
        Self { slots: Vec::with_capacity(FIRST_CAPACITY), free: Vec::new() }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.free.len() == self.slots.len()
    }

    /// The id that [`insert`](Self::insert) will give.
    pub(crate) fn next_id(&self) -> ConnId {
        match self.free.last() {
            Some(&index) => self.slots[index as usize].0,
            None => ConnId(self.slots.len() as u64),
        }
    }

    pub(crate) fn insert(&mut self, value: T) -> ConnId {
        let index = self.free.pop().map_or(self.slots.len(), |index| index as usize);
        if index == self.slots.len() {
            self.slots.push((ConnId(index as u64), None));
        }
        let (id, slot) = &mut self.slots[index];
        debug_assert!(slot.is_none(), "a free slot is empty");
        *slot = Some(value);
        *id
    }

    pub(crate) fn remove(&mut self, conn: ConnId) -> Option<T> {
        let (id, slot) = self.slots.get_mut(conn.index()).filter(|(id, _)| *id == conn)?;
        let value = slot.take()?;
        id.0 = id.0.wrapping_add(1 << 32);
        self.free.push(conn.index() as u32);
        Some(value)
    }

    pub(crate) fn get(&self, conn: ConnId) -> Option<&T> {
        self.slots.get(conn.index()).filter(|(id, _)| *id == conn)?.1.as_ref()
    }

    #[inline]
    pub(crate) fn get_mut(&mut self, conn: ConnId) -> Option<&mut T> {
        self.at(conn.index()).filter(|(id, _)| *id == conn).map(|(_, value)| value)
    }

    /// The connection that is in this slot now, whatever its generation.
    #[inline]
    pub(crate) fn at(&mut self, index: usize) -> Option<(ConnId, &mut T)> {
        let (id, slot) = self.slots.get_mut(index)?;
        Some((*id, slot.as_mut()?))
    }

    pub(crate) fn ids(&self) -> Vec<ConnId> {
        self.slots.iter().filter(|(_, slot)| slot.is_some()).map(|(id, _)| *id).collect()
    }
}

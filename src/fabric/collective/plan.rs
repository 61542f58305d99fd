//! What one member sends, receives and computes in each collective.
//!
//! A reduction is always made in one place and in one order, so every member gets the same bits.

use std::collections::VecDeque;

use crate::{
    base::error::Result,
    memory::{atomic::Atomic, buffer::Buffer},
};

/// A collective. `Root` names its root: by address at first, and then by rank.
#[derive(Clone, Copy, Debug)]
#[expect(missing_docs, reason = "fi_collective(3) describes them")]
pub enum Kind<Root> {
    Barrier,
    Broadcast(Root),
    Scatter(Root),
    Gather(Root),
    AllGather,
    AllToAll,
    Reduce(Root, Atomic),
    AllReduce(Atomic),
    ReduceScatter(Atomic),
}

impl<Root> Kind<Root> {
    pub(super) fn with_rank(self, rank_of: impl Fn(Root) -> Option<usize>) -> Option<Kind<usize>> {
        Some(match self {
            Self::Barrier => Kind::Barrier,
            Self::Broadcast(root) => Kind::Broadcast(rank_of(root)?),
            Self::Scatter(root) => Kind::Scatter(rank_of(root)?),
            Self::Gather(root) => Kind::Gather(rank_of(root)?),
            Self::AllGather => Kind::AllGather,
            Self::AllToAll => Kind::AllToAll,
            Self::Reduce(root, how) => Kind::Reduce(rank_of(root)?, how),
            Self::AllReduce(how) => Kind::AllReduce(how),
            Self::ReduceScatter(how) => Kind::ReduceScatter(how),
        })
    }
}

#[derive(Debug)]
pub(super) enum Step {
    /// To a rank. Messages between two ranks are matched in order.
    Send(usize, Buffer),
    Receive(usize, Buffer),
    /// Until the sends and receives so far have ended.
    Wait,
    Copy {
        from: Buffer,
        to: Buffer,
    },
    Combine {
        how: Atomic,
        from: Buffer,
        to: Buffer,
    },
}

/// A member's steps.
pub(super) struct Plan {
    rank: usize,
    size: usize,
    steps: VecDeque<Step>,
}

/// The part of `whole` that belongs to `rank`, where each has `len` bytes.
fn part(whole: &Buffer, rank: usize, len: usize) -> Buffer {
    whole.slice(rank * len, len)
}

impl Plan {
    pub fn new(rank: usize, size: usize) -> Self {
        Self { rank, size, steps: VecDeque::new() }
    }

    /// How many times a call's count of elements this member's input and result hold.
    pub fn shares(&self, kind: Kind<usize>) -> [usize; 2] {
        let at = |root, shares| if self.rank == root { shares } else { 0 };
        match kind {
            Kind::Barrier => [0, 0],
            Kind::Broadcast(root) => [at(root, 1), 1 - at(root, 1)],
            Kind::Scatter(root) => [at(root, self.size), 1],
            Kind::Gather(root) => [1, at(root, self.size)],
            Kind::AllGather => [1, self.size],
            Kind::AllToAll => [self.size, self.size],
            Kind::Reduce(root, _) => [1, at(root, 1)],
            Kind::AllReduce(_) => [1, 1],
            Kind::ReduceScatter(_) => [self.size, 1],
        }
    }

    /// The steps for buffers that fit [`Self::shares`] and do not overlap. The last is a wait.
    pub fn steps(
        mut self,
        kind: Kind<usize>,
        input: &Buffer,
        result: &Buffer,
    ) -> Result<VecDeque<Step>> {
        match kind {
            Kind::Barrier => self.barrier(),
            Kind::Broadcast(root) if root == self.rank => self.broadcast(root, input),
            Kind::Broadcast(root) => self.broadcast(root, result),
            Kind::Scatter(root) => self.scatter(root, input, result),
            Kind::Gather(root) => self.gather(root, input, result),
            Kind::AllGather => {
                self.gather(0, input, result);
                self.broadcast(0, result);
            }
            Kind::AllToAll => self.all_to_all(input, result),
            Kind::Reduce(root, how) => _ = self.reduce(root, how, input, Some(result))?,
            Kind::AllReduce(how) => {
                self.reduce(0, how, input, Some(result))?;
                self.broadcast(0, result);
            }
            Kind::ReduceScatter(how) => {
                let reduced = self.reduce(0, how, input, None)?;
                self.scatter(0, &reduced, result);
            }
        }
        self.steps.push_back(Step::Wait);
        Ok(self.steps)
    }

    /// The other ranks, starting with the next so that not all turn to the same one first.
    fn others(&self) -> impl Iterator<Item = usize> + use<> {
        (self.rank + 1..self.size).chain(0..self.rank)
    }

    /// 1, 2, 4 and so on, below the size.
    fn distances(&self) -> impl DoubleEndedIterator<Item = usize> + use<> {
        (0..self.size.next_power_of_two().trailing_zeros()).map(|power| 1 << power)
    }

    /// This member's parent and children in the binomial tree under `root`, the nearest child first.
    fn family(&self, root: usize) -> (Option<usize>, Vec<usize>) {
        let place = (self.rank + self.size - root) % self.size;
        let rank_at = |place| (place + root) % self.size;
        let children = self
            .distances()
            .take_while(|distance| place & distance == 0 && place + distance < self.size)
            .map(|distance| rank_at(place + distance));
        ((place != 0).then(|| rank_at(place & (place - 1))), children.collect())
    }

    fn barrier(&mut self) {
        for distance in self.distances() {
            self.steps.extend([
                Step::Receive((self.rank + self.size - distance) % self.size, Buffer::EMPTY),
                Step::Send((self.rank + distance) % self.size, Buffer::EMPTY),
                Step::Wait,
            ]);
        }
    }

    fn broadcast(&mut self, root: usize, bytes: &Buffer) {
        let (parent, children) = self.family(root);
        self.steps.extend(parent.map(|parent| Step::Receive(parent, bytes.clone())));
        self.steps.push_back(Step::Wait);
        self.steps.extend(children.into_iter().rev().map(|child| Step::Send(child, bytes.clone())));
    }

    /// Returns where the root will have the reduction, which is `result` if that is given.
    fn reduce(
        &mut self,
        root: usize,
        how: Atomic,
        input: &Buffer,
        result: Option<&Buffer>,
    ) -> Result<Buffer> {
        let (parent, children) = self.family(root);
        let scratch = || Buffer::try_zeroed(input.len());
        let mut sum = input.clone();
        if parent.is_none() || !children.is_empty() {
            sum = result.filter(|_| parent.is_none()).cloned().map_or_else(scratch, Ok)?;
            self.steps.push_back(Step::Copy { from: input.clone(), to: sum.clone() });
            let theirs = scratch()?;
            for child in children {
                let combine = Step::Combine { how, from: theirs.clone(), to: sum.clone() };
                self.steps.extend([Step::Receive(child, theirs.clone()), Step::Wait, combine]);
            }
        }
        self.steps.extend(parent.map(|parent| Step::Send(parent, sum.clone())));
        Ok(sum)
    }

    fn scatter(&mut self, root: usize, input: &Buffer, result: &Buffer) {
        if self.rank != root {
            return self.steps.push_back(Step::Receive(root, result.clone()));
        }
        let part = |rank| part(input, rank, result.len());
        self.steps.extend(self.others().map(|rank| Step::Send(rank, part(rank))));
        self.steps.push_back(Step::Copy { from: part(root), to: result.clone() });
    }

    fn gather(&mut self, root: usize, input: &Buffer, result: &Buffer) {
        if self.rank != root {
            return self.steps.push_back(Step::Send(root, input.clone()));
        }
        let part = |rank| part(result, rank, input.len());
        self.steps.extend(self.others().map(|rank| Step::Receive(rank, part(rank))));
        self.steps.push_back(Step::Copy { from: input.clone(), to: part(root) });
    }

    fn all_to_all(&mut self, input: &Buffer, result: &Buffer) {
        let len = input.len() / self.size;
        self.steps.extend(self.others().map(|rank| Step::Receive(rank, part(result, rank, len))));
        self.steps.extend(self.others().map(|rank| Step::Send(rank, part(input, rank, len))));
        let [from, to] = [input, result].map(|whole| part(whole, self.rank, len));
        self.steps.push_back(Step::Copy { from, to });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tree_joins_every_rank_to_its_root_once() {
        for size in 1..40 {
            for root in 0..size {
                let family = |rank| Plan::new(rank, size).family(root);
                let mut reached = vec![root];
                for next in 0..size {
                    let (_, children) = family(reached[next]);
                    assert!(children.iter().all(|&child| family(child).0 == Some(reached[next])));
                    reached.extend(children);
                }
                reached.sort_unstable();
                assert_eq!(reached, Vec::from_iter(0..size));
                assert_eq!(family(root).0, None);
            }
        }
    }
}

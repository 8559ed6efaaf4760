//! Any collective by any algorithm, with its inputs, and the outputs of a serial reference.

use super::{Form, Sealed, block_on, reference, scramble};
use raben::algorithms::Collective::{self, *};
use raben::algorithms::{ALGORITHMS, Algorithm, Order, Unit};
use raben::device::Device;
use raben::{BufferMut, Communicator, Counts, Error, Graph, Strided, call, op};

/// What lies wherever a call must not write.
const FILLER: u64 = 0xdead;

type View = Box<dyn Laid>;
type Blocks = Vec<Vec<u64>>;

/// A buffer on the host or on a device.
trait Laid: BufferMut<Element = u64> {
    fn into_memory(self: Box<Self>) -> Vec<u64>;
}

impl Laid for Strided<Vec<u64>> {
    fn into_memory(self: Box<Self>) -> Vec<u64> {
        self.into_inner()
    }
}

impl Laid for Device<u64, Sealed> {
    fn into_memory(self: Box<Self>) -> Vec<u64> {
        self.into_inner().elements()
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Case {
    pub algorithm: &'static Algorithm,
    /// Otherwise the algorithm only names the collective.
    pub is_forced: bool,
    pub ranks: usize,
    pub len: usize,
    pub in_place: bool,
    /// Picks the root, the counts, the values, and each rank's form and layout.
    pub seed: u64,
    /// A bit for each rank that is on the second of two hosts.
    pub elsewhere: u64,
}

/// Neither commutes nor associates, so only the right tree gives the right bits.
fn mix(left: u64, right: u64) -> u64 {
    left.rotate_left(7).wrapping_mul(3) ^ right
}

fn scan_tree(operands: &[u64]) -> u64 {
    let (left, right) = operands.split_at(operands.len().next_power_of_two() / 2);
    if left.is_empty() { right[0] } else { mix(scan_tree(left), scan_tree(right)) }
}

impl Case {
    fn pick(&self, what: usize, rank: usize, choices: usize) -> usize {
        scramble(self.seed ^ scramble((what * 1000 + rank) as u64)) as usize % choices
    }

    fn collective(&self) -> Collective {
        self.algorithm.collective
    }

    fn root(&self) -> usize {
        self.pick(0, 0, self.ranks)
    }

    /// The distances to each rank's destinations, with a loop and a parallel edge.
    const HOPS: [usize; 4] = [1, 0, 2, 1];

    fn is_uneven(&self) -> bool {
        let sometimes = self.collective().has_neighbours() && self.seed.is_multiple_of(2);
        !sometimes && matches!(self.collective().unit(), Unit::KnownBlock | Unit::PrivateBlock)
    }

    /// Block `block` of the input of `rank`.
    fn input(&self, rank: usize, block: usize) -> Vec<u64> {
        let key = match self.collective() {
            Gatherv | Allgatherv | NeighborAllgather => rank,
            Scatterv | ReduceScatter => block,
            Alltoallv if self.in_place => rank + block,
            _ => rank * 31 + block,
        };
        let len = if self.is_uneven() {
            [0, 1, self.len / 3, self.len][self.pick(1, key, 4)]
        } else {
            self.len
        };
        let first = scramble(self.seed ^ (rank << 20 | block) as u64);
        (0..len as u64).map(|index| first.wrapping_add(index * 0x1_0001)).collect()
    }

    fn combined(&self, ranks: usize, block: usize, tree: impl Fn(&[u64]) -> u64) -> Blocks {
        let inputs: Blocks = (0..ranks).map(|rank| self.input(rank, block)).collect();
        let column =
            |index| tree(&inputs.iter().map(|input: &Vec<u64>| input[index]).collect::<Vec<_>>());
        vec![(0..inputs[0].len()).map(column).collect()]
    }

    /// Within each run of ranks on a host, and then across the runs.
    fn tree(&self, operands: &[u64]) -> u64 {
        let (mut totals, mut start) = (Vec::new(), 0);
        for end in 1..=operands.len() {
            if end == operands.len() || (self.elsewhere >> start ^ self.elsewhere >> end) & 1 == 1 {
                totals.push(reference(&operands[start..end], mix));
                start = end;
            }
        }
        reference(&totals, mix)
    }

    /// A rank's input and the output that it must get.
    fn blocks(&self, rank: usize) -> (Blocks, Blocks) {
        let (ranks, root, tree) = (self.ranks, self.root(), |column: &[u64]| self.tree(column));
        let own = |blocks| (0..blocks).map(|block| self.input(rank, block)).collect::<Blocks>();
        let everyones = |block| (0..ranks).map(|peer| self.input(peer, block)).collect();
        let source = |edge: usize| (rank + 2 * ranks - Self::HOPS[edge]) % ranks;
        let at_root = |blocks| if rank == root { blocks } else { 0 };
        match self.collective() {
            Reduce | Gather | Gatherv if rank != root => (own(1), vec![]),
            Exscan if rank == 0 => (own(1), vec![]),
            Allreduce | Reduce => (own(1), self.combined(ranks, 0, tree)),
            Broadcast => (own(at_root(1)), vec![self.input(root, 0)]),
            Scan => (own(1), self.combined(rank + 1, 0, scan_tree)),
            Exscan => (own(1), self.combined(rank, 0, scan_tree)),
            Gather | Gatherv | Allgather | Allgatherv => (own(1), everyones(0)),
            Scatter | Scatterv => (own(at_root(ranks)), vec![self.input(root, rank)]),
            Alltoall | Alltoallv => (own(ranks), everyones(rank)),
            ReduceScatter | ReduceScatterBlock => (own(ranks), self.combined(ranks, rank, tree)),
            NeighborAllgather => (own(1), (0..4).map(|edge| self.input(source(edge), 0)).collect()),
            _ => (own(4), (0..4).map(|edge| self.input(source(edge), edge)).collect()),
        }
    }

    /// Lays blocks out in a buffer: backwards and with gaps, where the call takes displacements.
    fn lay_out(
        &self,
        blocks: &Blocks,
        is_counted: bool,
        (stride, on_device): (usize, bool),
    ) -> (View, Counts) {
        let (mut elements, mut starts) = (Vec::new(), vec![0; blocks.len()]);
        let scattered = is_counted && self.is_uneven();
        for at in 0..blocks.len() {
            let block = if scattered { blocks.len() - 1 - at } else { at };
            elements.extend(scattered.then_some(FILLER));
            starts[block] = elements.len();
            elements.extend(&blocks[block]);
        }
        let mut memory = vec![FILLER; 2 + elements.len() * stride];
        elements.iter().enumerate().for_each(|(at, &element)| memory[1 + at * stride] = element);
        let counts: Vec<_> = blocks.iter().map(Vec::len).collect();
        let view: View = match [(elements.len(), stride)] {
            axes if on_device => Box::new(Device::strided(Sealed::new(&memory), 1, &axes)),
            axes => Box::new(Strided::new(memory, 1, &axes)),
        };
        (view, Counts::with_displacements(&counts, &starts))
    }

    /// Makes the call in some form, and panics if it succeeds with a wrong result.
    pub fn check(&self, world: &mut Communicator) -> Result<(), Error> {
        let (graph, form) = (self.graph(world)?, Form::ALL[self.pick(4, world.rank(), 5)]);
        block_on(self.check_in(world, graph, Some(form)))
    }

    pub fn graph(&self, world: &mut Communicator) -> Result<Option<Graph>, Error> {
        let (rank, ranks) = (world.rank(), self.ranks);
        let edges = |sign: usize| Self::HOPS.map(|hop| (rank + sign * hop) % ranks);
        self.collective()
            .has_neighbours()
            .then(|| world.graph(&edges(ranks - 1), &edges(1)))
            .transpose()
    }

    /// With no form, it awaits the call and never blocks.
    pub async fn check_in(
        &self,
        world: &mut Communicator,
        graph: Option<Graph>,
        form: Option<Form>,
    ) -> Result<(), Error> {
        world.force_algorithm(if self.is_forced { self.algorithm.name } else { "auto" })?;
        match self.collective() {
            Barrier => return world.start(call::Barrier::new()).await,
            _ if self.algorithm.order == Order::Any => {
                let sums =
                    world.start(call::Allreduce::in_place(vec![1; self.len], op::Sum)).await?;
                assert_eq!(sums, vec![self.ranks; self.len]);
                return Ok(());
            }
            _ => {}
        }
        let (rank, collective) = (world.rank(), self.collective());
        let (input, output) = self.blocks(rank);
        let deals = matches!(collective, Scatter | Scatterv | ReduceScatter | ReduceScatterBlock);
        let collects =
            matches!(collective, Gather | Gatherv | Allgather | Allgatherv | NeighborAllgather);
        let [counted_in, counted_out] = [!collects, !deals];
        let layouts = [2, 3].map(|what| {
            ([1, 1, 2, 3][self.pick(what, rank, 4)], self.pick(what + 5, rank, 4) == 0)
        });
        let blank = |blocks: &Blocks| {
            blocks.iter().map(|block| vec![FILLER; block.len()]).collect::<Blocks>()
        };

        // What the buffer that is written holds before and after.
        let (mut before, mut after, mut is_counted) = (blank(&output), output.clone(), counted_out);
        if self.in_place && !input.is_empty() {
            if collects && !output.is_empty() {
                before[rank] = input[0].clone();
            } else if deals || output.is_empty() {
                (before, after, is_counted) = (input.clone(), input.clone(), counted_in);
                output.into_iter().for_each(|own| after[rank] = own);
            } else {
                before = input.clone();
            }
        }
        let (written, counts) = self.lay_out(&before, is_counted, layouts[1]);
        let read = (!self.in_place).then(|| self.lay_out(&input, counted_in, layouts[0]));
        let sent = read.as_ref().map_or(&counts, |(_, sent)| sent).clone();

        let written = self
            .run(world, (graph, form), read.map(|(view, _)| view), written, [sent, counts])
            .await?;
        let expected = self.lay_out(&after, is_counted, layouts[1]).0;
        assert!(written.into_memory() == expected.into_memory(), "wrong on rank {rank}: {self:?}");
        Ok(())
    }

    async fn run(
        &self,
        world: &mut Communicator,
        (graph, form): (Option<Graph>, Option<Form>),
        input: Option<View>,
        output: View,
        [sent, taken]: [Counts; 2],
    ) -> Result<View, Error> {
        let (root, uneven) = (self.root(), self.is_uneven());
        let operator = op::from_fn(mix as fn(u64, u64) -> u64);
        macro_rules! make {
            ($call:expr $(, $($counts:expr),+)?) => {{
                let call = $call;
                $(let call = if uneven { call.with_counts($($counts),+) } else { call };)?
                match form {
                    Some(form) => form.run(world, call),
                    None => world.start(call).await,
                }
            }};
        }
        macro_rules! either {
            ($name:ident($($argument:expr),*) $(, $($counts:expr),+)?) => {
                match input {
                    None => make!(call::$name::in_place(output $(, $argument)*) $(, $($counts),+)?),
                    Some(input) => make!(call::$name::new(input, output $(, $argument)*) $(, $($counts),+)?).map(|both| both.1),
                }
            };
        }
        match self.collective() {
            Allreduce => either!(Allreduce(operator)),
            Reduce => either!(Reduce(operator, root)),
            Broadcast => either!(Broadcast(root)),
            Scan => either!(Scan(operator)),
            Exscan => either!(Exscan(operator)),
            Gather | Gatherv => either!(Gather(root), taken),
            Scatter | Scatterv => either!(Scatter(root), sent),
            Allgather | Allgatherv => either!(Allgather(), taken),
            Alltoall | Alltoallv => either!(Alltoall(), sent, taken),
            ReduceScatter | ReduceScatterBlock => either!(ReduceScatter(operator), sent),
            NeighborAllgather => {
                make!(call::NeighborAllgather::new(input.unwrap(), output, &graph.unwrap()), taken)
                    .map(|both| both.1)
            }
            _ => make!(
                call::NeighborAlltoall::new(input.unwrap(), output, &graph.unwrap()),
                sent,
                taken
            )
            .map(|both| both.1),
        }
    }
}

pub fn cases(ranks: usize, len: usize, seed: u64) -> impl Iterator<Item = Case> {
    let algorithms =
        ALGORITHMS.iter().filter(|one| one.collective != Barrier && one.order == Order::Tree);
    let ways = algorithms.flat_map(|algorithm| [false, true].map(|in_place| (algorithm, in_place)));
    let ways =
        ways.filter(|(algorithm, in_place)| !(*in_place && algorithm.collective.has_neighbours()));
    ways.zip(seed..).map(move |((algorithm, in_place), seed)| Case {
        algorithm,
        is_forced: true,
        ranks,
        len,
        in_place,
        seed,
        elsewhere: 0,
    })
}

"""A solution of every twist and harder tier. They stay here, so that no wheel carries them.

Each takes a `Lab` and the part's traces, and so has only what a student has: the handout and practice traces.
"""

import itertools

import numpy as np
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey
from labs.routines import SOLUTIONS, source
from scipy import signal, stats
from scipy.cluster import hierarchy

import montleak
from montleak.analysis.lattices.hidden_number import Hint, hidden_number
from montleak.analysis.lattices.reduction import reduced
from montleak.leakage_models.hypotheses.aes import sbox

M, R = 2**64 - 59, 2**64
WEIGHT = np.array([value.bit_count() for value in range(256)])
GUESSES = np.arange(256)
SOLVERS = {}


def solves(number, *names):
    def register(solver):
        SOLVERS.update({(number, name): solver for name in names})
        return solver

    return register


def solve(lab, folder, part):
    """Saves the answer to one part of a handout."""
    if routine := lab.handout["routines"].get(part):
        (folder / "mine.S").write_text(source(lab._handout.routines[part], SOLUTIONS[routine["name"]]))
        lab.answer_with_code("mine.S", part)
    else:
        lab.answer(SOLVERS[lab.handout["lab"], lab.handout["parts"][part]](lab, lab.challenge(part)), part)


def unit(columns):
    centred = (columns - columns.mean(axis=0)).astype(np.float32)
    return centred / (np.linalg.norm(centred, axis=0) + 1e-9)


def correlate(hypotheses, power):
    return unit(hypotheses).T @ unit(power)


def regress(known, values, unknown):
    """Least squares from the rows of `known` to `values`, applied to `unknown`."""
    centre = known.mean(axis=0)
    return (unknown - centre) @ np.linalg.lstsq(known - centre, values, rcond=None)[0] + values.mean(axis=0)


def subtractions(lab, count, **options):
    return lab.record("hfips-masked", count, window="final_subtraction", seed=1, **options)


# Lab 1


def result_weights(practice, trace):
    return regress(practice["power"], WEIGHT[practice["result"]], trace).round().clip(0, 8)


@solves(1, "mixed")
def mixed(lab, traces):
    labels = hierarchy.fcluster(hierarchy.ward(traces["power"]), 4, "maxclust") - 1
    return result_weights(
        subtractions(lab, 4000), traces["power"][labels == np.bincount(labels).argmin()].mean(axis=0)
    )


@solves(1, "hum")
def hum(lab, traces):
    practice, mean = subtractions(lab, 4000), traces["power"].mean(axis=0)
    usual, samples = practice["power"].mean(axis=0), np.arange(len(mean))
    for _ in range(2):
        frequency = np.abs(np.fft.rfft(mean - usual, 1 << 16))[2000:].argmax() + 2000
        angles = 2 * np.pi * frequency / (1 << 16) * samples
        tone = np.column_stack([np.sin(angles), np.cos(angles)])
        mean = mean - tone @ np.linalg.lstsq(tone, mean - usual, rcond=None)[0]
    return result_weights(practice, mean)


@solves(1, "operand")
def operand(lab, traces):
    practice = lab.record("hfips-masked", 2000, noise=2, seed=1)
    power, weights, found = practice.arrays["power"], WEIGHT[practice["b"]], []
    for weight, r in zip(weights.T, np.abs(correlate(weights, power)), strict=True):
        near = np.unique((np.argsort(r)[-40:, None] + np.arange(-2, 3)).clip(0, len(r) - 1))
        found.append(regress(power[:, near], weight, traces["power"][0, near]))
    return np.round(found).clip(0, 8)


# Lab 2, and lab 4's harder tier

INVERSE = pow(-M, -1, R)


def product(a, b, limit=M):
    """Montgomery products of arrays of Python integers, and which of them subtracted."""
    whole = a * b
    z = (whole + whole * INVERSE % R * M) // R
    over = z >= limit
    return np.where(over, z - M, z), over.astype(float)


def montgomery(traces):
    return np.array([base * R % M for base in traces.numbers("base")], object)


def beam(start, step, digits, width):
    """`step(state, place)` yields a bit, its score and the next state. Gives the best exponent."""
    kept = [(0, 1, start)]
    for place in range(digits):
        grown = [
            (score, 2 * value + bit, after)
            for _, value, state in kept
            for bit, score, after in step(state, place)
        ]
        kept = sorted(grown, key=lambda each: -each[0])[:width]
    return kept[0][1]


def ladder_step(low, high, bit, limit=M):
    """The registers after one bit, and the subtractions of the step's two products."""
    (mixed, first), (square, second) = product(low, high, limit), product(*[high if bit else low] * 2, limit)
    return ((mixed, square) if bit else (square, mixed)), first, second


@solves(2, "ladder")
def timed_ladder(lab, traces):
    """Takes off the time that a guess explains. It keeps two, since x² is squared after both 11 and 100."""
    x, cost = montgomery(traces), subtraction_cost(lab)

    def step(state, _):
        registers, rest = state
        for bit in (0, 1):
            after, first, second = ladder_step(*registers, bit)
            left = rest - cost * (first + second)
            yield bit, -left.var(), (after, left)

    square, over = product(x, x)
    return beam(((x, square), traces["cycles"] - cost * over), step, 23, 2)


def subtraction_cost(lab):
    practice = lab.record("hfips-conditional", 500, modulus=M, power=False, seed=1)
    return np.polyfit(practice["bit"], practice["cycles"], 1)[0]


@solves(2, "window")
def timed_window(lab, traces):
    """Takes off the time that a digit would explain, and keeps the digit that leaves least variance."""
    x, cost, rest = montgomery(traces)[:2000], subtraction_cost(lab), traces["cycles"][:2000]
    table = [np.full(len(x), R % M, object), x]
    while len(table) < 16:
        entry, over = product(table[-1], x)
        table, rest = [*table, entry], rest - cost * over
    value, exponent = table[0], 0
    for place in range(6):
        guesses = {}
        for digit in range(8 * (place == 0), 16):
            after, count = product(value, table[digit])
            for _ in range(4 * (place < 5)):
                after, more = product(after, after)
                count = count + more
            guesses[digit] = after, rest - cost * count
        digit = min(guesses, key=lambda each: guesses[each][1].var())
        exponent, (value, rest) = 16 * exponent + digit, guesses[digit]
    return exponent


@solves(2, "square-multiply")
def few_times(lab, traces):
    """Kocher's way: take off the time that a guess explains, and keep those that leave least variance."""
    cost, x = subtraction_cost(lab), montgomery(traces)
    size = unit((x / R).astype(float))

    def spread(times):
        """A large base makes every multiplication subtract more often, under a wrong guess too."""
        return np.var(times - size * (size @ times))

    def step(state, _):
        square, rest = state
        multiplied, over = product(square, x)
        for bit, value, left in ((0, square, rest), (1, multiplied, rest - cost * over)):
            following, again = product(value, value)
            yield bit, -spread(left - cost * again), (following, left - cost * again)

    square, over = product(x, x)
    return 2 * beam((square, traces["cycles"] - cost * over), step, 62, 16) + 1


# Lab 3


@solves(3, "drift")
def drift(_, traces):
    time = np.vander(np.linspace(-1, 1, len(traces)), 8)
    power, orders = traces["power"] - regress(time, traces["power"], time), []
    for groups in traces["groups"].T:
        sides = [power[groups == group] for group in (0, 1)]
        squares = [(side - side.mean(axis=0)) ** 2 for side in sides]
        first, second = (np.abs(stats.ttest_ind(*pair).statistic).max() > 5.6 for pair in (sides, squares))
        orders.append(1 if first else 2 * second)
    return orders


PAIRS = list(itertools.combinations(range(28), 2))


def pair_products(lab, traces):
    """For each pair of the result's bytes, the product of their centred weights, as the power shows them."""
    practice = subtractions(lab, 4000)
    weights = unit(regress(practice["power"], WEIGHT[practice["result"][:, :28]], traces["power"]))
    return np.column_stack([weights[:, i] * weights[:, j] for i, j in PAIRS])


@solves(3, "pairs")
def pairs(lab, traces):
    return [PAIRS[at] for at in correlate(traces["groups"], pair_products(lab, traces)).argmax(axis=1)]


@solves(3, "four-shares")
def four_shares(lab, traces):
    both, apart = (
        pair_products(lab, traces),
        np.array([[not {*one} & {*other} for other in PAIRS] for one in PAIRS]),
    )
    best = [
        divmod((apart * ((both.T * signs) @ both)).argmax(), len(PAIRS)) for signs in unit(traces["groups"]).T
    ]
    return [PAIRS[one] + PAIRS[other] for one, other in best]


# Lab 4


def template(power, bits):
    """A function from traces to the log-likelihood ratio of the bit 1."""
    means = np.array([power[bits == bit].mean(axis=0) for bit in (0, 1)])
    direction = np.linalg.solve(np.cov((power - means[bits]).T), means[1] - means[0])
    return lambda unknown: (unknown - means.mean(axis=0)) @ direction


@solves(4, "shares")
def two_shares(lab, traces):
    practice, width = (
        lab.record("hfips-hardened", 4000, window="share_carry", seed=1),
        traces["power"].shape[1],
    )
    known, (first, second) = practice["power"][:, :width], np.triu_indices(width)
    known, unknown = known - known.mean(axis=0), traces["power"] - known.mean(axis=0)
    return (
        template(known[:, first] * known[:, second], practice["bit"])(unknown[:, first] * unknown[:, second])
        > 0
    )


@solves(4, "bursts")
def bursts(lab, traces):
    practice, found = subtractions(lab, 2000, noise=4), []
    power = practice["power"]
    means = np.array([power[practice["bit"] == bit].mean(axis=0) for bit in (0, 1)])
    covariance = np.cov((power - means[practice["bit"]]).T)
    for trace in traces["power"] - means.mean(axis=0):
        kept = np.convolve(np.abs(trace) > 4 * power.std(axis=0), np.ones(3), "same") == 0
        found.append(
            trace[kept] @ np.linalg.solve(covariance[kept][:, kept], (means[1] - means[0])[kept]) > 0
        )
    return found


@solves(4, "exponent")
def subtracting_ladder(lab, traces):
    def walk(x, exponent):
        registers, seen = (np.full(len(x), R % M, object), x), []
        for place in reversed(range(32)):
            registers, *both = ladder_step(*registers, exponent >> place & 1, R)
            seen += both
        return np.array(seen, int).T

    def calls(each):
        """Traces × products × samples, without the two conversions."""
        return each["power"].reshape(len(each), 66, -1)[:, 1:-1]

    options = {"modulus": M, "exponent_bits": 32, "schedule": "ladder", "window": "final_subtraction:all"}
    practice = lab.record("exp-masked", 60, fix={"exponent": 0xC9A5_3E17}, noise=4, seed=1, **options)
    known = calls(practice)
    ratios = template(known.reshape(-1, known.shape[2]), walk(montgomery(practice), 0xC9A5_3E17).ravel())(
        calls(traces)
    )

    def step(state, place):
        registers, score = state
        for bit in (0, 1):
            after, first, second = ladder_step(*registers, bit, R)
            total = score + first @ ratios[:, 2 * place + 2] + second @ ratios[:, 2 * place + 3]
            yield bit, total, (after, total)

    x = montgomery(traces)
    return beam(((x, product(x, x, R)[0]), 0), step, 31, 16) | 1


# Lab 5


def matches(trace, piece, height, distance):
    """Where the trace correlates with the piece."""
    sums = [signal.correlate(trace**power, np.ones(len(piece)), "valid") for power in (1, 2)]
    r = signal.correlate(trace, unit(piece), "valid") / np.sqrt(sums[1] - sums[0] ** 2 / len(piece))
    return signal.find_peaks(np.pad(r, 1), height=height, distance=distance)[0] - 1


@solves(5, "interrupts")
def interrupts(lab, traces):
    trace = traces["power"][0]
    handler = lab.record("mul-product-scanning", 50, bits=64, seed=1)["power"].mean(axis=0)
    found = matches(trace, handler, 0.5, len(handler) - 20)
    trace = np.delete(trace, (found[:, None] + np.arange(len(handler))).ravel())
    gaps = np.diff(matches(trace, trace[400:3400], 0.5, 3000))[1:-1]
    long, exponent, at = gaps > (gaps.min() + gaps.max()) / 2, 0, 0
    while at < len(gaps):
        exponent, at = 2 * exponent + int(not long[at]), at + 2 - long[at]
    return exponent


def selections(trace, schedule, bits, width):
    """Learns what the code between the products looks like for each digit, and takes the nearest."""
    options = {"modulus": M, "exponent_bits": bits, "schedule": schedule, "seed": 1, "noise": 0}
    practice, count = montleak.record("exp-walter", traces=12 * width, **options), bits // width
    calls = np.array(practice.calls("montgomery_multiply"))
    each = 2 if schedule == "ladder" else 5
    last = len(calls) - 2 - each * np.arange(count)[::-1]
    # The digit is used in the longest stretch between two products of its turn.
    pauses = np.diff(calls.ravel())[1::2]
    before = last - each + pauses[last[1] - each : last[1]].argmax() if width > 1 else last - 1
    places = calls[before + 1, 0][:, None] + np.arange(-pauses[before[1]], 0)
    exponents = [int.from_bytes(row.tobytes(), "little") for row in practice.fields["exponent"]]
    digits = np.array(
        [[value >> width * at & (1 << width) - 1 for at in reversed(range(count))] for value in exponents]
    )
    known = practice[:][:, places].astype(float)
    means = np.array([known[digits == digit].mean(axis=0) for digit in range(1 << width)])
    between, within = means.var(axis=0), (known - means[digits]).var(axis=(0, 1))
    # The table's entry 0 is a constant, whose data would make the next digit look like 0 too.
    between = means[1:].var(axis=0) if width > 1 else between
    weights = (between > within / 8) / (within + 100)
    distances = ((trace[places][:, None] - means) ** 2) @ weights
    distances[0, : 1 << width - 1] = np.inf  # The top bit is set.
    read = distances.argmin(axis=1)
    return sum(int(digit) << width * at for at, digit in enumerate(read[::-1]))


@solves(5, "ladder")
def ladder(_, traces):
    return selections(traces["power"][0], "ladder", 32, 1)


@solves(5, "window")
def window(_, traces):
    return selections(traces["power"][0], "window", 64, 4)


# Labs 6 and 10


def products(lab, **options):
    return lab.record("mul-product-scanning", 1000, bits=64, seed=1, **options)


def places(practice, name):
    return np.abs(correlate(WEIGHT[practice[name]], practice["power"])).argmax(axis=1)


def extend(known, power, where, lost=()):
    """The odd factor whose product with `known` has byte k at sample `where[k]`, from the lowest byte up."""
    known, factor, low = np.array(known, np.uint64)[:, None], 0, 0
    for k in (k for k in range(8) if k not in lost):
        guesses = np.uint64(factor) + (np.arange(256 ** (k + 1 - low), dtype=np.uint64) << np.uint64(8 * low))
        guesses = guesses[guesses % np.uint64(2) == 1]
        stored = (known * guesses >> np.uint64(8 * k)).astype(np.uint8)
        factor, low = (
            int(guesses[correlate(WEIGHT.astype(np.int8)[stored], power[:, [where[k]]]).argmin()]),
            k + 1,
        )
    return factor


@solves(6, "gaps")
def gaps(lab, traces):
    power, where = traces["power"][:200], places(products(lab), "result")
    return extend(
        traces.numbers("a")[:200], power, where, [k for k in range(8) if not power[:, where[k]].any()]
    )


@solves(6, "output")
def output(lab, traces):
    return pow(extend(traces.numbers("low"), traces["power"], places(products(lab), "a")), -1, R)


@solves(6, "late")
def late(lab, traces):
    """From the top byte down. What is not yet guessed of b counts as half a unit of the byte above it."""
    a, where, kept = np.array(traces.numbers("a"), object), places(products(lab), "result"), [(0, 0)]
    for k in reversed(range(8)):
        grown, scale = [], 1 << 8 * (k + 8)
        for score, high in kept:
            sure = (a * high % (256 * scale) / scale).astype(float)[:, None]
            stored = (sure + (a / R).astype(float)[:, None] * (GUESSES + 0.5 * (k > 0))).astype(int) % 256
            r = correlate(WEIGHT[stored], traces["power"][:, [where[k + 8]]])[:, 0]
            grown += [(score + r[guess], high + (guess << 8 * k)) for guess in range(256)]
        kept = sorted(grown)[:16]
    return kept[0][1]


@solves(10, "free-clock")
def free_clock(lab, traces):
    """The clock's line in a trace's spectrum gives its rate. Then only a shift is left."""
    practice = products(lab)
    mean, rows = practice["power"].mean(axis=0), []
    for trace in traces["power"]:
        trace = np.trim_zeros(trace)
        spectrum = np.abs(np.fft.rfft(trace - trace.mean(), 1 << 17))
        rate = (1 << 17) / (spectrum[20_000:36_000].argmax() + 20_000)
        fine = np.interp(np.arange(0, len(trace), rate / 8), np.arange(len(trace)), trace)
        pattern = np.kron(unit(mean), [1, 0, 0, 0, 0, 0, 0, 0])
        start = signal.correlate(fine, pattern, "valid").argmax()
        rows.append(fine[start::8][: len(mean)])
    return extend(traces.numbers("a"), np.array(rows), places(practice, "result"))


def warp(power, pattern, spread, costs):
    """Dynamic time warping: each trace's sample for each point of the pattern. `costs` prices each stride."""
    power, steps = power.astype(np.float32), []
    total = np.where(np.arange(power.shape[1]) < 20, 0, np.inf).astype(np.float32) + 0 * power
    for mean, deviation in zip(pattern, spread, strict=True):
        total = total + ((power - np.float32(mean)) / np.float32(deviation)) ** 2
        best, step = np.full_like(total, np.inf), np.zeros(total.shape, np.int8)
        for stride, cost in costs.items():
            tried = total[:, :-stride] + cost
            np.putmask(step[:, stride:], tried < best[:, stride:], stride)
            np.minimum(best[:, stride:], tried, out=best[:, stride:])
        total = best
        steps.append(step)
    at, rows, columns = total.argmin(axis=1), np.arange(len(power)), []
    for step in reversed(steps):
        at = at - step[rows, at]
        columns.append(power[rows, at])
    return np.column_stack(columns[::-1])


def warped(traces, practice, samples, costs):
    where = places(practice, "result")
    known = practice["power"][:, : where[7] + 15]
    power = warp(traces["power"][:, :samples], known.mean(axis=0), known.std(axis=0), costs)
    return extend(traces.numbers("a"), power, where)


@solves(10, "stalls")
def stalls(lab, traces):
    return warped(traces, products(lab), 560, {1: 0} | dict.fromkeys(range(2, 11), 10))


@solves(10, "wandering-clock")
def wandering_clock(lab, traces):
    return warped(traces, products(lab), 1900, {3: 3, 4: 0, 5: 3})


# Lab 7


def components(power):
    return np.linalg.svd(power - power.mean(axis=0), full_matrices=False)


def negations(lab, **options):
    return lab.record("karatsuba-masked", 2000, window="conditional_negation", seed=1, **options)


@solves(7, "disturbed")
def disturbed(lab, traces):
    """The sign's component is the one that looks most like the sign in practice traces."""
    (positions, _, directions), practice = components(traces["power"]), negations(lab)
    likeness = directions[:10] @ correlate(practice["bit"][:, None], practice["power"])[0]
    best = np.abs(likeness).argmax()
    return positions[:, best] * likeness[best] > 0


@solves(7, "two-cores")
def two_cores(_, traces):
    """Three heaps, of which the middle one has a negation on one core alone."""
    position = components(traces["power"])[0][:, 0]
    centres = np.quantile(position, [0.1, 0.5, 0.9])
    for _ in range(10):
        heaps = np.abs(position[:, None] - centres).argmin(axis=1)
        centres = np.array([position[heaps == heap].mean() for heap in range(3)])
    return heaps == 1


@solves(7, "whitened")
def whitened(lab, traces):
    """Where x's halves first differ, b's upper half is the less if its bit of x equals the key's."""
    xs = traces.numbers("x")
    practice = negations(lab, noise=8, inputs={"b": (xs * 3)[:2000]})
    votes = np.zeros(64)
    for x, ratio in zip(xs, template(practice["power"], practice["bit"])(traces["power"]), strict=True):
        high, low = divmod(x, 2**128)
        place = (high ^ low).bit_length() - 1
        votes[127 - place] += ratio if high >> place & 1 else -ratio
    return votes > 0


# Lab 9


@solves(9, "last-round")
def last_round(_, traces):
    weights = (WEIGHT[np.argsort(sbox())[known[:, None] ^ GUESSES]] for known in traces["ciphertext"].T)
    return [np.abs(correlate(each, traces["power"])).max(axis=1).argmax() for each in weights]


@solves(9, "rotated")
def rotated(_, traces):
    found = []
    for known in traces["plaintext"].T:
        total = (known[:, None] + GUESSES) % 256
        inputs = np.hstack([(total << turn | total >> 8 - turn) % 256 for turn in range(1, 8)])
        found.append(np.abs(correlate(WEIGHT[sbox()[inputs]], traces["power"])).max(axis=1).argmax() % 256)
    return found


@solves(9, "missed-triggers")
def missed_triggers(_, traces):
    """Misses at a third and at two thirds are near enough to find the samples. Then try all places."""
    power, rows = traces["power"], np.arange(len(traces))
    count, found = len(rows), []
    for known in traces["log"].T:
        weights = WEIGHT[sbox()[known[:, None] ^ GUESSES]]
        rough = np.abs(correlate(weights[rows + 3 * rows // count], power)).max(axis=0)
        likely = power[:, np.argsort(rough)[-300:]]
        misses = itertools.product(*(range(part * count // 3 - 6, part * count // 3 + 7) for part in (1, 2)))
        peaks = [
            np.abs(correlate(weights[rows + (rows >= i) + (rows >= j)], likely)).max(axis=1)
            for i, j in misses
        ]
        found.append(peaks)
    found = np.array(found)
    return found[:, found.max(axis=2).sum(axis=0).argmax()].argmax(axis=1)


# Lab 11


def scalar_of(swaps):
    return int("".join(str(bit) for bit in np.cumsum(swaps) % 2), 2)


def heaps(steps):
    position = components(steps)[0][:, 0]
    return position > (position[position > 0].mean() + position[position < 0].mean()) / 2


def clustered(steps):
    """The decisions. The first is 1, and its step is an outlier. The last is 0."""
    heap = heaps(steps[1:])
    return np.append(1, heap != heap[-1])


@solves(11, "lost")
def lost(_, traces):
    steps, swaps = traces["power"].reshape(255, -1), np.zeros(255, int)
    kept = steps.any(axis=1)
    swaps[kept] = clustered(steps[kept])
    for guess in itertools.product((0, 1), repeat=(~kept).sum()):
        swaps[~kept] = guess
        k = scalar_of(swaps)
        public = X25519PrivateKey.from_private_bytes(k.to_bytes(32, "little")).public_key().public_bytes_raw()
        if k % 8 == 0 and list(public) == traces["public"][0].tolist():
            return k
    return 0


@solves(11, "scattered")
def scattered(lab, traces):
    swap = lab.record("x25519-masked", 1, window="cswap:all", seed=1)["power"].reshape(255, -1).mean(axis=0)
    trace = traces["power"][0]
    return scalar_of(clustered(trace[matches(trace, swap, 0.3, len(swap))[:, None] + np.arange(len(swap))]))


@solves(11, "hardened")
def hardened(lab, traces):
    """Each share is widened to 0x00 or 0xff before the random byte hides it. Templates read both."""
    practice = lab.record("x25519-hardened", 1, window="cswap:all", fix={"u": 9}, seed=1)
    known, unknown = (each["power"].reshape(392, -1) for each in (practice, traces))
    order = 8 * (2**252 + 27742317777372353535851937790883648493)
    k = (practice.numbers("scalar")[0] & 2**255 - 8 | 2**254) + order * practice.numbers("blinder")[0]
    swaps = np.array([(k ^ k >> 1) >> at & 1 for at in reversed(range(392))])
    second = np.array([practice.numbers("shares")[0] >> at & 1 for at in reversed(range(392))])
    read = []
    for share in (swaps ^ second, second):
        near = np.argsort(np.abs(correlate(share[:, None], known)[0]))[-20:]
        read.append(template(known[:, near], share)(unknown[:, near]) > 0)
    return scalar_of(read[0] ^ read[1]) % order


# Lab 12

N = 0xFF9BFFFFFFFFFFFFFFFEA033A00D599ED04B6E65


def equations(traces):
    """t and u of k = t·d + u."""
    signatures = zip(*(traces.numbers(name) for name in ("digest", "r", "s")), strict=True)
    return [(r * pow(s, -1, N) % N, h * pow(s, -1, N) % N) for h, r, s in signatures]


def nonce_bits(traces, count):
    """The number that each trace's steps spell. A set mask draws more current, which lowers the code."""
    steps = traces["power"].reshape(len(traces) * count, -1)
    heap = heaps(steps)
    bits = heap if steps[heap].mean() < steps[~heap].mean() else ~heap
    return bits.reshape(-1, count).dot(1 << np.arange(count)[::-1]).tolist()


def key_within(hints):
    def holds(key):
        return all((each.factor * key + each.offset - each.low) % N < each.width for each in hints)

    return hidden_number(hints, N, holds)


@solves(12, "low-bits")
def low_bits(_, traces):
    shift, pairs = pow(256, -1, N), zip(equations(traces), nonce_bits(traces, 8), strict=True)
    return key_within([Hint(t * shift % N, (u - low) * shift % N, 2**152, 2**152) for (t, u), low in pairs])


@solves(12, "stuck")
def stuck(_, traces):
    (t0, u0), *others = equations(traces)
    return key_within([Hint((t - t0) % N, (u - u0) % N, -(2**144), 2**145) for t, u in others])


@solves(12, "middle-bits")
def middle_bits(_, traces):
    """k = known + 2^88·high + low, with both unknowns centred and below 2^71. One signature removes d."""
    centre = 2**160 + 2**159 + 2**71
    pairs = zip(equations(traces), nonce_bits(traces, 16), strict=True)
    ts, us = zip(*((t, u - centre - (middle << 72)) for (t, u), middle in pairs), strict=True)
    a, count = [t * pow(ts[0], -1, N) % N for t in ts], len(ts)
    # The columns are all the lows, all the highs, and a constant.
    identity = np.eye(count, dtype=int).astype(object)
    rows = [[*a, *identity[0] * 0, 0], [0, *(each << 88 for each in a[1:]), *identity[0], 0]]
    rows += [[*(-row << 88), *row, 0] for row in identity[1:]] + [
        [*N * row, *row * 0, 0] for row in identity[1:]
    ]
    rows.append([*((u - each * us[0]) % N for u, each in zip(us, a, strict=True)), *identity[0] * 0, 2**70])
    row = next(row for row in reduced(rows) if abs(row[-1]) == 2**70)
    return (row[-1] // 2**70 * (row[0] + (row[count] << 88)) - us[0]) * pow(ts[0], -1, N) % N

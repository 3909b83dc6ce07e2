use super::*;
use crate::Batch;
use montleak_simd::LANES;

const SAMPLES: usize = 300;

/// Seeded codes. The first samples hold the same value in every lane, which is the worst case for
/// overflow.
fn code(lane: usize, sample: usize) -> i16 {
    let mixed = ((lane * SAMPLES + sample) as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let constant = [-2048, 2047, -2047, 2046, 1, -1].get(sample);
    *constant.unwrap_or(&((mixed.wrapping_mul(mixed >> 7 | 1) >> 48) as i16 >> 4))
}

fn by_definition(order: usize, columns: &[[i16; LANES]], groups: &[u8], ends: &[u64]) -> PowerSums {
    let mut expected = PowerSums::new(order);
    for (lane, (&group, &end)) in groups.iter().zip(ends).enumerate() {
        expected.grow(end as usize);
        expected.count(group, end as usize);
        for (sample, column) in columns[..end as usize].iter().enumerate() {
            for power in 0..2 * order {
                expected.sums[(2 * sample + group as usize) * 2 * order + power] +=
                    i128::from(column[lane]).pow(power as u32 + 1);
            }
        }
    }
    expected
}

#[test]
fn columns_and_rows_give_the_sums_of_the_definition() {
    for (path, _) in montleak_simd::paths() {
        montleak_simd::choose(path);
        for (order, used) in (1..=3).flat_map(|order| [(order, LANES), (order, 77)]) {
            let groups: Vec<u8> = (0..used)
                .map(|l| u8::from(used < LANES && l % 3 == 0))
                .collect();
            let ends: Vec<u64> = (0..used as u64)
                .map(|l| SAMPLES as u64 - l * l % 290)
                .collect();
            let value = |lane: usize, sample: usize| match ends.get(lane) {
                Some(&end) if (sample as u64) < end => code(lane, sample),
                _ => i16::MIN + sample as i16,
            };
            let columns: Vec<[i16; LANES]> = (0..SAMPLES + 100)
                .map(|sample| std::array::from_fn(|lane| value(lane, sample)))
                .collect();
            let expected = by_definition(order, &columns, &groups, &ends);

            let mut own = ColumnSums::new(order);
            let raised = |column: &[i16; LANES]| column.map(|code| code + 2048);
            let codes: Vec<_> = columns.iter().map(raised).collect();
            for (index, block) in codes.chunks(64).enumerate() {
                own.add(64 * index, block, &groups, &ends);
            }
            let mut sums = own.finish();
            sums.shift(-2048);
            assert!(sums == expected, "columns, {path}, order {order}");

            let rows: Vec<i16> = (0..used * SAMPLES)
                .map(|i| value(i / SAMPLES, i % SAMPLES))
                .collect();
            let mut sums = PowerSums::new(order);
            sums.add_rows(Batch::new(&rows, SAMPLES, &ends).unwrap(), &groups, 2);
            assert!(sums == expected, "rows, {path}, order {order}");
            assert!(PowerSums::from_bytes(order, &sums.to_bytes()) == Some(expected));
        }
    }
}

#[test]
fn every_code_fills_all_lanes_without_overflow() {
    let columns: Vec<[i16; LANES]> = (0..4096).map(|code| [code; LANES]).collect();
    let (groups, ends) = ([1; LANES], [4096; LANES]);
    for (path, _) in montleak_simd::paths() {
        montleak_simd::choose(path);
        for order in 1..=3 {
            let mut own = ColumnSums::new(order);
            own.add(0, &columns, &groups, &ends);
            let sums = own.finish();
            let expected = by_definition(order, &columns, &groups, &ends);
            assert!(sums == expected, "{path}, order {order}");
        }
    }
}

#[test]
fn the_largest_squares_fill_first_order_sums_without_overflow() {
    const ROWS: usize = 70_000;
    let row = [i16::MIN, i16::MIN, i16::MAX, i16::MAX, 255, 1, i16::MIN];
    let (traces, lengths) = (row.repeat(ROWS), vec![7; ROWS]);
    let mut sums = PowerSums::new(1);
    sums.add_rows(Batch::new(&traces, 7, &lengths).unwrap(), &[0; ROWS], 1);
    let expected = row
        .map(|x| [1, 2, 0, 0].map(|k| i128::from(x).pow(k) * (ROWS as i128 * i128::from(k > 0))));
    assert_eq!(sums.sums, expected.as_flattened());
}

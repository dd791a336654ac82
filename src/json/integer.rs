//! Integers, written in place. itoa writes them to a buffer of its own, which costs a copy.

use crate::sys::{SpareCapacity, append_with};

const MOST_DIGITS: usize = u64::MAX.ilog10() as usize + 1;

/// The two digits of each number below 100.
const PAIRS: &[[u8; 2]; 100] = &{
    let mut pairs = [[0; 2]; 100];
    let mut number = 0;
    while number < 100 {
        pairs[number as usize] = [b'0' + number / 10, b'0' + number % 10];
        number += 1;
    }
    pairs
};

#[inline]
pub(super) fn write_signed(out: &mut Vec<u8>, number: i64) {
    if number < 0 {
        out.push(b'-');
    }
    write_unsigned(out, number.unsigned_abs());
}

#[inline]
pub(super) fn write_unsigned(out: &mut Vec<u8>, number: u64) {
    if number < 1000 {
        append_with(out, 4, |spare| put_up_to_four(spare, number as u32));
    } else {
        write_large(out, number);
    }
}

#[inline(never)]
fn write_large(out: &mut Vec<u8>, number: u64) {
    const E8: u64 = 100_000_000;
    append_with(out, MOST_DIGITS, |spare| {
        if number < E8 {
            return put_up_to_eight(spare, number as u32);
        }
        let high = number / E8;
        if high < E8 {
            put_up_to_eight(spare, high as u32);
        } else {
            put_up_to_four(spare, (high / E8) as u32);
            put_eight(spare, (high % E8) as u32);
        }
        put_eight(spare, (number % E8) as u32);
    });
}

#[inline(always)]
fn put_up_to_eight(spare: &mut SpareCapacity<'_>, number: u32) {
    if number < 10_000 {
        put_up_to_four(spare, number);
    } else {
        put_up_to_four(spare, number / 10_000);
        put_four(spare, number % 10_000);
    }
}

#[inline(always)]
fn put_up_to_four(spare: &mut SpareCapacity<'_>, number: u32) {
    match number {
        0..10 => spare.put(&[b'0' + number as u8]),
        10..100 => spare.put(&PAIRS[number as usize]),
        100..1000 => {
            spare.put(&[b'0' + (number / 100) as u8]);
            spare.put(&PAIRS[number as usize % 100]);
        }
        _ => put_four(spare, number),
    }
}

#[inline(always)]
fn put_eight(spare: &mut SpareCapacity<'_>, number: u32) {
    put_four(spare, number / 10_000);
    put_four(spare, number % 10_000);
}

#[inline(always)]
fn put_four(spare: &mut SpareCapacity<'_>, number: u32) {
    spare.put(&PAIRS[(number / 100) as usize]);
    spare.put(&PAIRS[(number % 100) as usize]);
}

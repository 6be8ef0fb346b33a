//! Putting large rows in an order that has been worked out without moving them.

/// Moves the row at `order[place]` to each `place`. It goes along the cycles, so it needs no second list.
pub fn arrange<T>(rows: &mut [T], mut order: Vec<usize>) {
    for start in 0..order.len() {
        let mut place = start;
        while order[place] != start {
            let from = std::mem::replace(&mut order[place], place);
            rows.swap(place, from);
            place = from;
        }
        order[place] = place;
    }
}

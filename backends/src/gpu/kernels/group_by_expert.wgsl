// Lists the places of `ids [used, n]` that name each expert. A row of `members` holds their count, and then the places.
//
// A workgroup takes one expert. Each lane counts within its share of the places, and then writes them in order.

var<workgroup> counts: array<u32, LANES>;

fn is_member(place: u32, expert: u32) -> bool {
    return ids_get_int(ids_row(place / p.used, 0u, 0u), place % p.used) == expert;
}

fn run(group: vec4<u32>, lane: u32) {
    let share = (p.used * p.n + LANES - 1u) / LANES;
    let end = min((lane + 1u) * share, p.used * p.n);
    var count = 0u;
    for (var place = lane * share; place < end; place++) {
        count += u32(is_member(place, group.x));
    }
    counts[lane] = count;
    workgroupBarrier();
    var listed = 0u;
    for (var other = 0u; other < lane; other++) {
        listed += counts[other];
    }
    let row = members_row(group.x, 0u, 0u);
    for (var place = lane * share; place < end; place++) {
        if is_member(place, group.x) {
            listed++;
            members_set_int(row, listed, place);
        }
    }
    if lane == LANES - 1u {
        members_set_int(row, 0u, listed);
    }
}

// Lists the places of `ids` that name each expert.

#define IS_MEMBER(place) (GET_INT(ids, ROW(ids, (place) / p.used, 0, 0), (place) % p.used) == expert)

KERNEL {
    SHARED u32 counts[LANES];
    u32 expert = group_index(p.grid).x, share = (p.used * p.n + LANES - 1) / LANES;
    u32 end = min((LANE + 1) * share, p.used * p.n), count = 0;
    for (u32 place = LANE * share; place < end; place++) count += IS_MEMBER(place);
    counts[LANE] = count;
    BARRIER;
    u32 listed = 0;
    for (u32 other = 0; other < LANE; other++) listed += counts[other];
    WritableBytes row = ROW(members, expert, 0, 0);
    for (u32 place = LANE * share; place < end; place++) {
        if (IS_MEMBER(place)) SET_INT(row, ++listed, place);
    }
    if (LANE == LANES - 1) SET_INT(row, 0, listed);
}

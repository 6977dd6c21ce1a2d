// Non-maximum suppression of boxes[images, count, 4] by scores[images, classes, count].
//
//   TEAM   the size of a work-group, which takes one image and class
//
// A member looks after every TEAM-th box, and lists those that are still candidates in its own slots of `candidates`.
// In each round it drops those that the last choice suppresses, and proposes its best. So nothing is sorted, and a
// class with no score above the threshold takes one pass.

// A fused product could take an overlap that equals the threshold past it.
#pragma OPENCL FP_CONTRACT OFF

#define NONE (-1)

// The lower corner, and then the upper.
static float4 corners(const global float *boxes, int box, int centred)
{
    const float4 given = vload4(box, boxes);
    if (centred)
        return (float4)(given.xy - given.zw * 0.5f, given.xy + given.zw * 0.5f);
    return (float4)(fmin(given.xy, given.zw), fmax(given.xy, given.zw));
}

static float area(float4 box) { return (box.z - box.x) * (box.w - box.y); }

static bool suppresses(float4 a, float4 b, float most_overlap)
{
    const float4 both = (float4)(fmax(a.xy, b.xy), fmin(a.zw, b.zw));
    return both.z > both.x && both.w > both.y && area(both) / (area(a) + area(b) - area(both)) > most_overlap;
}

// Of equal scores the first box wins. A NaN loses to any number.
static bool beats(float score, int box, float rival_score, int rival)
{
    if (box == NONE || rival == NONE)
        return box != NONE;
    if (isnan(score) || isnan(rival_score))
        return !isnan(score) || (isnan(rival_score) && box < rival);
    return score > rival_score || (score == rival_score && box < rival);
}

kernel void suppress(const long classes, const int count, const int most, const int centred,
                     const int has_least_score, const global float *restrict boxes,
                     const global float *restrict scores, const global float *restrict most_overlap,
                     const global float *restrict least_score, global int *restrict candidates,
                     global long *restrict chosen, global long *restrict counts)
{
    local float proposed_scores[TEAM];
    local int proposed[TEAM];
    const long line = get_group_id(0), first = line * count;
    const int member = get_local_id(0);
    const global float *image = boxes + line / classes * count * 4;

    int end = member, found = 0, choice = NONE;
    for (int box = member; box < count; box += TEAM) {
        if (!has_least_score || scores[first + box] > least_score[0]) {
            candidates[first + end] = box;
            end += TEAM;
        }
    }
    while (found < most) {
        const float4 last = choice == NONE ? (float4)(0.0f) : corners(image, choice, centred);
        int kept = member, best = NONE;
        float best_score = 0.0f;
        for (int slot = member; slot < end; slot += TEAM) {
            const int box = candidates[first + slot];
            if (box == choice || (choice != NONE && suppresses(last, corners(image, box, centred), most_overlap[0])))
                continue;
            candidates[first + kept] = box;
            kept += TEAM;
            const float score = scores[first + box];
            if (beats(score, box, best_score, best)) {
                best = box;
                best_score = score;
            }
        }
        end = kept;
        proposed[member] = best;
        proposed_scores[member] = best_score;
        barrier(CLK_LOCAL_MEM_FENCE);
        for (int other = 0; other < TEAM; other++) {
            if (beats(proposed_scores[other], proposed[other], best_score, best)) {
                best = proposed[other];
                best_score = proposed_scores[other];
            }
        }
        barrier(CLK_LOCAL_MEM_FENCE);
        choice = best;
        if (choice == NONE)
            break;
        if (member == 0)
            chosen[line * most + found] = choice;
        found++;
    }
    if (member == 0)
        counts[line] = found;
}

// Each of these queues one kernel of `kernels/`, or two where it says so.
#pragma once

#include "cuda/queue.h"

namespace fg::cuda {

void deliver(Queue& queue, const Delivery& delivery);
void embed(Queue& queue, const Embedding& embedding);
void gather(Queue& queue, const Gathering& gathering);
void normalise(Queue& queue, const Normalising& normalising);
void angles(Queue& queue, const Angles& angles);
void rotate(Queue& queue, const Rotation& rotation);

// A whole product, at the speed of memory for up to kThinRows rows.
constexpr int kThinRows = 8;
void multiply_thin(Queue& queue, const ProductView& product, int multiprocessors);

// Around cuBLAS: all rows as it takes them; then a strip's weights; then its sums into `out`.
void prepare_rows(Queue& queue, const WideStrip& strip);
void expand_weights(Queue& queue, const WideStrip& strip);
void finish_sums(Queue& queue, const WideStrip& strip);

void store(Queue& queue, const Storing& storing);
// Two kernels if many rows read the same keys.
void attend(Queue& queue, Attending attending, int most_readers);

void select(Queue& queue, const Selecting& selecting);

}  // namespace fg::cuda

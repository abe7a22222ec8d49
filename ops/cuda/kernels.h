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

// Computes a whole product. For up to kThinRows rows it runs at the speed of memory.
constexpr int kThinRows = 8;
void multiply_thin(Queue& queue, const ProductView& product, int multiprocessors);

// The three steps around a cuBLAS call: convert the rows, expand a strip's weights, and finish its
// sums into `out`.
void prepare_rows(Queue& queue, const WideStrip& strip);
void expand_weights(Queue& queue, const WideStrip& strip);
void finish_sums(Queue& queue, const WideStrip& strip);

void store(Queue& queue, const Storing& storing);
// It launches two kernels if many rows read the same keys.
void attend(Queue& queue, Attending attending, int most_readers);

void select(Queue& queue, const Selecting& selecting);

}  // namespace fg::cuda

// Estimates how likely a draft model's next token is to be accepted, from its recent ones.
#pragma once

namespace fg {

// Old results decay, so an unused draft's estimate returns to the prior of 0.9.
class AcceptanceRate {
 public:
  double estimate() const { return (accepted_ + 4.5) / (checked_ + 5); }
  void add(int accepted, int checked) {
    accepted_ = 0.9 * accepted_ + accepted;
    checked_ = 0.9 * checked_ + checked;
  }

 private:
  double accepted_ = 0, checked_ = 0;
};

}  // namespace fg

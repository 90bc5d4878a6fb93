package plane

import (
	"context"

	"golang.org/x/time/rate"
)

const limiterBurst = 256 << 10

// newLimiter returns a limiter of bytes. A rate of 0 means no limit.
func newLimiter(bytesPerSecond int64) *rate.Limiter {
	if bytesPerSecond == 0 {
		return rate.NewLimiter(rate.Inf, limiterBurst)
	}
	return rate.NewLimiter(rate.Limit(bytesPerSecond), limiterBurst)
}

// pay waits until the limiter allows so many bytes, which may be more than one burst.
func pay(ctx context.Context, limiter *rate.Limiter, bytes int) error {
	for ; bytes > 0; bytes -= limiterBurst {
		if err := limiter.WaitN(ctx, min(bytes, limiterBurst)); err != nil {
			return err
		}
	}
	return nil
}

package epoch

import "sync"

// WhilePrimary makes one duty of those that change recordings. They begin once the cluster takes writes. When it
// ceases to, the epoch ends, which sends every producer away and settles where each recording ends.
func WhilePrimary(duties ...func(*Epoch)) func(*Epoch) {
	return func(e *Epoch) {
		if !e.awaitTakingWrites(true) {
			return
		}
		var running sync.WaitGroup
		defer running.Wait()
		for _, duty := range duties {
			running.Go(func() { duty(e) })
		}
		if e.awaitTakingWrites(false) {
			e.End("the cluster takes no more writes")
		}
	}
}

func (e *Epoch) awaitTakingWrites(wanted bool) (reached bool) {
	return e.plane.Changed.Await(e.ctx, func() bool { return e.plane.Reconciled().Site.TakesWrites() == wanted }) == nil
}

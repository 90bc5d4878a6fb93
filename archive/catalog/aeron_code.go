package catalog

import "github.com/tapedeck/tapedeck/archive/fault"

// AeronCode is the number by which Aeron's control protocol names a kind of error. The catalog only passes it on.
type AeronCode int64

// The refusals that Aeron tells apart, and a fault's code does not.
const (
	ReasonActive              fault.Reason = "active_recording"
	ReasonSubscribed          fault.Reason = "active_subscription"
	ReasonUnknownSubscription fault.Reason = "unknown_subscription"
	ReasonInvalidExtension    fault.Reason = "invalid_extension"
)

// ErrInUse refuses an Aeron client something that needs a recording which nobody writes or replays.
func ErrInUse(format string, args ...any) error {
	return fault.New(fault.Conflict, format, args...).Because(ReasonActive)
}

// ErrNoSubscription is for a recording subscription that has ended, or that never was.
func ErrNoSubscription(id SubscriptionID) error {
	return fault.New(fault.NotFound, "there is no recording subscription %d; list the subscriptions to see their ids",
		id).Because(ReasonUnknownSubscription)
}

// ErrNotSubscribed is ErrNoSubscription for a request that names a channel and stream.
func ErrNotSubscribed() error {
	return fault.New(fault.NotFound,
		"no subscription records that channel and stream; list the subscriptions to see what does",
	).Because(ReasonUnknownSubscription)
}

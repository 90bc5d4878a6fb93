package epoch

import "context"

type inTurnsKey struct{}

// InTurns marks a request whose sender repeats it until it is done. Slow work for such a request returns
// after each turn, with an error whose position says how far it has got, so that the sender can tell slow
// progress from none. Any other request gets its answer only at the end.
func InTurns(ctx context.Context) context.Context { return context.WithValue(ctx, inTurnsKey{}, true) }

// IsInTurns reports whether InTurns has marked a request.
func IsInTurns(ctx context.Context) bool { return ctx.Value(inTurnsKey{}) != nil }

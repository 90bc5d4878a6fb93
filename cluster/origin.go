package cluster

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/rs/zerolog"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster/internal/access"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
)

// origin is where a request comes from, and what it asks for.
type origin struct {
	access.Caller
	// digest sums up the route and the body.
	digest string
}

type originKey struct{}

func originOf(ctx context.Context) origin {
	found, _ := ctx.Value(originKey{}).(origin)
	return found
}

func withCaller(ctx context.Context, caller access.Caller) context.Context {
	return context.WithValue(ctx, originKey{}, origin{Caller: caller})
}

// withDigest takes the decoded body, so that a retry need not be spelled the same.
func withDigest[In any](r *http.Request, body In) *http.Request {
	encoded, _ := json.Marshal(body) // it has just been decoded
	sum := sha256.Sum256(append([]byte(r.URL.Path), encoded...))
	from := originOf(r.Context())
	from.digest = hex.EncodeToString(sum[:8])
	return r.WithContext(context.WithValue(r.Context(), originKey{}, from))
}

// mutationFor begins the mutation for a caller's request.
func mutationFor(ctx context.Context, once api.Once) catalog.Mutation {
	from := originOf(ctx)
	mutation := catalog.Mutation{Request: once.Request, Caller: from.Name}
	if once.Request != "" {
		mutation.Digest = from.digest
	}
	return mutation
}

// logChange says who has made a change to the catalog. An operation's value is left out if it is long.
func logChange(log zerolog.Logger, mutation catalog.Mutation, outcome catalog.Outcome) {
	const longestValue = 300
	event := log.Info().Str("caller", cmp.Or(mutation.Caller, "the leader")).Uint64("entry", uint64(outcome.Index))
	if outcome.Recording != 0 {
		event.Uint64("recording", uint64(outcome.Recording))
	}
	var fields map[string]json.RawMessage
	_ = json.Unmarshal(mutation.Encode()[1:], &fields) // it has just been encoded
	for _, name := range []string{"request", "digest", "caller", "authority", "epoch", "time", "recording", "span_jump", "seated"} {
		delete(fields, name)
	}
	names := slices.Sorted(maps.Keys(fields))
	for _, name := range names {
		if len(fields[name]) <= longestValue {
			event.RawJSON(name, fields[name])
		}
	}
	event.Str("change", strings.Join(names, ",")).Msg("catalog change")
}

package tests

import (
	"errors"
	"strings"
	"testing"

	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/tests/internal/harness"
)

func TestAClaimHearsOfACutBelowItsNumber(t *testing.T) {
	t.Parallel()
	c := harness.New(t, harness.Options{Members: 1, Proxied: true})
	id, cl, ctx := c.Record("orders", client.StartOptions{}), c.Client(), c.Context()
	claim := func() *client.Publisher {
		p, err := cl.Publisher(ctx, id, client.PublisherOptions{Name: "gateway"})
		harness.Must(t, err)
		t.Cleanup(func() { _ = p.Close(ctx) })
		return p
	}
	for first := claim(); first.Next() < 3; {
		_, err := first.Publish(ctx, []byte("order"))
		harness.Must(t, err)
	}
	idle := claim()

	// It must not get to see the stop, which would end it before the cut.
	release := c.Hold(func(f harness.Flow) bool { return strings.HasSuffix(f.Path, "/publish") })
	_, err := cl.Stop(ctx, id)
	harness.Must(t, err)
	_, err = cl.Truncate(ctx, id, 2)
	harness.Must(t, err)
	_, err = cl.Extend(ctx, id)
	harness.Must(t, err)
	release()

	_, err = idle.Publish(ctx, []byte("order"))
	if !errors.Is(err, client.ErrTruncated) {
		t.Fatalf("a producer that was told of 3 messages, of which 2 are left, got %v", err)
	}
}

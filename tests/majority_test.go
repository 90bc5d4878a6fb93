package tests

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/tests/internal/harness"
	"github.com/tapedeck/tapedeck/transport"
)

// leaveOneHolder brings about a majority of which only one, in a new epoch, has what write
// wrote. The other cannot copy it until the cluster is healed.
func leaveOneHolder(c *harness.Cluster, write func()) (laggard *harness.Member) {
	holder, laggard := c.Members[0], c.Members[2]
	laggard.Stop()
	write()
	c.Members[1].Stop()
	holder.Stop()
	c.Hold(func(f harness.Flow) bool { return f.Path == "/v1/peer/replay" })
	harness.Start(holder, laggard)
	c.Leader()
	return laggard
}

func TestNoSpanBeginsUntilAMajorityHoldsAllBeforeIt(t *testing.T) {
	t.Parallel()
	c := harness.New(t, harness.Options{Proxied: true})
	var active, stopped *harness.Producer
	leaveOneHolder(c, func() {
		active, stopped = recordHistory(c, "orders", 64<<10), stoppedHistory(t, c, "yesterday", 64<<10)
	})

	waitBlocked(c, "cannot be copied to a majority")
	if _, err := c.ClientWithTimeout(time.Second).Extend(t.Context(), stopped.Recording); err == nil {
		t.Error("a recording was extended while one member held it")
	}
	// The client would be stopped by the block anyway, after the claim.
	var refusal error
	harness.WaitFor(t, "an answer other than \"try again\", which any election brings", func() bool {
		_, refusal = transport.Call[json.RawMessage](c.Context(), new(transport.Dialer), transport.Target{Address: c.Leader().Listen},
			http.MethodPost, "/v1/recordings/1/claim", map[string]string{"name": "gateway"})
		return !errors.Is(refusal, client.ErrUnavailable)
	})
	if !errors.Is(refusal, client.ErrBlocked) {
		t.Errorf("a claim outside a started span got %v", refusal)
	}
	c.Heal()
	c.Intact(active.Send(1))
	c.Intact(stopped)
}

func TestSegmentsMoveOnlyOnceAMajorityHasThem(t *testing.T) {
	t.Parallel()
	c := harness.New(t, harness.Options{Proxied: true})
	var detached, front *harness.Producer
	var back client.RecordingID
	laggard := leaveOneHolder(c, func() {
		detached, front = stoppedHistory(t, c, "detached", 512<<10), stoppedHistory(t, c, "front", 64<<10)
		_, err := c.Client().DetachSegments(t.Context(), detached.Recording, detached.End()-1)
		harness.Must(t, err)
		back = c.Record("back", client.StartOptions{Start: front.End()})
		_, err = c.Client().Stop(t.Context(), back)
		harness.Must(t, err)
	})
	// With a dangling link for its folder, the laggard can keep no segment that it is sent.
	incoming := filepath.Join(laggard.DataDir, "recordings", fmt.Sprint(detached.Recording), "incoming")
	harness.Must(t, errors.Join(os.MkdirAll(filepath.Dir(incoming), 0o700), os.Symlink("nowhere", incoming)))

	hasty := c.ClientWithTimeout(time.Second)
	if _, err := hasty.AttachSegments(t.Context(), detached.Recording, nil); err == nil {
		t.Fatal("segments were attached while one member had them")
	}
	if _, err := hasty.MigrateSegments(t.Context(), front.Recording, back); err == nil {
		t.Fatal("segments were migrated while one member had them")
	}
	c.Heal()
	harness.Must(t, os.Remove(incoming))
	_, err := c.Client().AttachSegments(t.Context(), detached.Recording, nil)
	harness.Must(t, err)
	_, err = c.Client().MigrateSegments(t.Context(), front.Recording, back)
	harness.Must(t, err)
	c.Intact(detached)
}

func TestAClaimWaitsForWhatTheFormerHolderAppended(t *testing.T) {
	t.Parallel()
	c := harness.New(t, harness.Options{Proxied: true, Unstarted: true})
	leader := startWithStubbornMember(c)
	id, named := c.Record("orders", client.StartOptions{}), client.PublisherOptions{Name: "gateway"}
	former, err := c.Client().Publisher(t.Context(), id, named)
	harness.Must(t, err)
	defer former.Close(t.Context())

	c.Hold(func(f harness.Flow) bool { return f.Path == "/v1/peer/follow" })
	_, err = former.PublishAsync(t.Context(), []byte("an order"))
	harness.Must(t, err)
	leader.WaitWritten(id, 1)
	if early, err := c.ClientWithTimeout(time.Second).Publisher(t.Context(), id, named); err == nil {
		t.Fatalf("a claim was told to go on from %d, while only the leader held the message before that", early.Next())
	}
	c.Heal()
	heir, err := c.Client().Publisher(t.Context(), id, named)
	harness.Must(t, err)
	defer heir.Close(t.Context())
	if heir.Next() != 1 {
		t.Errorf("the heir goes on from %d", heir.Next())
	}
}

//go:build aeron

package aeron

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/tests/internal/harness"
)

func TestAnOperatorEndsADeadApplicationsSubscription(t *testing.T) {
	c := startCluster(t, 3)
	application := newJVM(t).start("Failover", c.Leader().Aeron, "publisher")
	recording := application.await("ready")
	application.process.Kill()

	var listed []client.AeronSubscription
	harness.Must(t, json.Unmarshal([]byte(c.MustRun("", "aeron", "subscriptions", "--json")), &listed))
	if len(listed) != 1 || fmt.Sprint(listed[0].Recordings) != "["+recording+"]" {
		t.Fatalf("the subscriptions are %+v", listed)
	}
	id := fmt.Sprint(listed[0].ID)
	c.MustRun("", "aeron", "unsubscribe", id)

	stopped, err := c.Client().Describe(c.Context(), listed[0].Recordings[0])
	if err != nil || stopped.State != client.RecordingStopped {
		t.Errorf("its recording is %+v, %v", stopped, err)
	}
	if again := c.Run("", "aeron", "unsubscribe", id); !strings.Contains(again.Stderr, "there is no subscription") {
		t.Errorf("a second time: %+v", again)
	}
}

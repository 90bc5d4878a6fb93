package consensus

import (
	"fmt"
	"testing"

	"github.com/hashicorp/raft"
)

func TestCommandsThatWaitTogetherAreAppliedTogether(t *testing.T) {
	leader := newRig(t, 1, nil).leader()
	futures := make([]raft.ApplyFuture, 200)
	leader.store.logWrites.Lock() // as a slow write would
	for i := range futures {
		futures[i] = leader.raft.Load().Apply(fmt.Append(nil, i), 0)
	}
	leader.store.logWrites.Unlock()
	for i, future := range futures {
		must(t, future.Error())
		if result := future.Response().(Result); result.Err != nil || string(result.Data) != fmt.Sprint("did ", i) {
			t.Errorf("command %d gave %q, %v", i, result.Data, result.Err)
		}
	}
	if batches := leader.journal.batches; batches > 2 {
		t.Errorf("the commands took %d calls", batches)
	}
}

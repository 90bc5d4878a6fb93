package client

import (
	"context"
	"net/http"
	"time"

	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/model"
)

type (
	// Backup is a point that a cluster can be restored to.
	Backup = model.Backup
	// BackupStatus says how far a cluster's backup is behind.
	BackupStatus = model.BackupStatus
	// BackupProgress is how far a backup has come, in messages.
	BackupProgress = model.BackupProgress
)

// Backup returns once all that was committed before the call is in the cluster's cold store, under a manifest that
// it can be restored from. It waits for as long as the upload gets on, and fails with ErrUnavailable after the client's
// Timeout without progress. If progress is not nil, it is called about once a second.
func (c *Client) Backup(ctx context.Context, progress func(BackupProgress)) (Backup, error) {
	const turn = time.Second
	ctx = atOneSite(ctx, inCharge)
	request := api.BackUp{InTurns: true}
	for began := time.Now(); ; {
		answer, err := await[api.BackedUp](ctx, c, turn, http.MethodPost, api.BackupPath, request)
		if err != nil || answer.Pending == nil {
			return answer.Backup, err
		}
		pending := answer.Pending
		if min(pending.Stalled, time.Since(began)) > c.timeout {
			return Backup{}, pending.ErrStalled(c.timeout)
		}
		if progress != nil {
			progress(pending.BackupProgress)
		}
		request.Ticket = pending.Ticket
	}
}

// ForgetColdStore makes the cluster go on as if it had uploaded nothing, for when its store is lost or no longer
// wanted. Members that have a store then upload everything to that. It deletes nothing, and fails with ErrConflict
// while any message is only in the store.
func (c *Client) ForgetColdStore(ctx context.Context) error {
	_, err := post[api.None](atOneSite(ctx, inCharge), c, api.ForgetBackupPath, api.NewOnce())
	return err
}

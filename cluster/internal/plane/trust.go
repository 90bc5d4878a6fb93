package plane

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster/internal/ledger"
	"github.com/tapedeck/tapedeck/cluster/internal/rules"
	"github.com/tapedeck/tapedeck/cluster/internal/wait"
)

// retrySaveAfter is short, since a member that restarts without its list of suspects is suspect in every recording.
const retrySaveAfter = 100 * time.Millisecond

// lowerStandings gives some recordings the standing that start-up's evidence allows, before any file is read.
func (p *Plane) lowerStandings(c *catalog.Catalog, ids []catalog.RecordingID, atBest ledger.Standing) error {
	var suspect, unsure []catalog.RecordingID
	for _, id := range ids {
		recording := c.Recordings.Get(id)
		_, doubtful := p.ledger.Acknowledged(recording)
		switch {
		case doubtful || atBest == ledger.Suspect:
			suspect = append(suspect, recording.ID)
		case atBest == ledger.Unsure:
			unsure = append(unsure, recording.ID)
		}
	}
	if len(suspect) > 0 {
		p.log.Warn().Int("recordings", len(suspect)).
			Msg("nothing shows what this member had acknowledged, as after a power loss; " +
				"it is suspect until it has caught up")
	}
	if err := p.lower(ledger.Suspect, suspect...); err != nil {
		return err
	}
	if len(unsure) == 0 {
		return nil
	}
	return p.lower(ledger.Unsure, unsure...)
}

// lower returns once a restart would find the standing no better. On a full disk that costs the list of suspects,
// which keepTrustSaved writes again when there is room.
func (p *Plane) lower(to ledger.Standing, ids ...catalog.RecordingID) error {
	defer p.trustBell.Ring()
	return p.ledger.Lower(to, ids...)
}

// considerTrust lifts the suspicion if rules.TrustedAgain allows it. It needs r.mu.
func (r *Replica) considerTrust() {
	if r.held < rules.TrustAt(r.recording, r.leaderEnd) {
		return // this spares each append of a catch-up the questions to the log below
	}
	suspicion := rules.Suspicion{Recording: r.recording, LeaderEnd: r.leaderEnd, Held: r.held}
	if r.recording.Stopped {
		suspicion.Synced = r.log.Synced()
	}
	if damage := r.log.Damage(); len(damage) > 0 {
		suspicion.Damaged = true
		suspicion.LastDamage = damage[len(damage)-1].Position
	}
	if !rules.TrustedAgain(suspicion) {
		return
	}
	r.standing = ledger.Trusted
	r.plane.ledger.Trust(r.id)
	r.plane.trustBell.Ring()
}

// lowerStanding returns once the standing is synced. It needs r.mu.
func (r *Replica) lowerStanding(to ledger.Standing) error {
	r.standing = max(r.standing, to)
	return errors.Join(r.plane.lower(to, r.id), r.plane.ledger.EndRest(r.id))
}

// noticeDamage makes the member suspect for damage that the log has found since the last call. It
// needs r.mu.
func (r *Replica) noticeDamage() error {
	known := r.damage
	r.damage = nil // a new slice, since reports share the old one
	fresh := false
	for _, damage := range r.log.Damage() {
		r.damage = append(r.damage, damage.Position)
		if !slices.Contains(known, damage.Position) {
			fresh = true
		}
	}
	if !fresh || r.retired {
		return nil
	}
	r.plane.log.Warn().Uint64("recording", uint64(r.id)).Uint64("position", uint64(r.damage[0])).
		Msg("found damage; repairing it from a peer")
	r.plane.repairBell.Ring()
	return r.lowerStanding(ledger.Suspect)
}

// lockAndNoticeDamage stops the member if the suspicion cannot be synced. It takes r.mu.
func (r *Replica) lockAndNoticeDamage() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if err := r.noticeDamage(); err != nil {
		r.plane.fatal(err)
	}
}

// keepTrustSaved writes lifted suspicions in groups, off the path of any acknowledgement.
func (p *Plane) keepTrustSaved(ctx context.Context) {
	var retryAfter time.Duration // 0 waits for the bell alone
	for p.trustBell.Wait(ctx, retryAfter) {
		wasFailing := retryAfter > 0
		retryAfter = 0
		err := p.ledger.Save()
		if err == nil {
			continue
		}
		if !wasFailing {
			p.log.Error().Err(err).Msg("could not record in which recordings this member is trusted; trying until it can")
		}
		retryAfter = retrySaveAfter
	}
}

// keepMarks makes the mark file again when something deletes it, as logind does when its user logs
// out. Without the file, the next crash would look like a power loss.
func (p *Plane) keepMarks(ctx context.Context) {
	for wait.Tick(ctx, time.Second) {
		restored, err := p.ledger.RestoreMarks()
		p.markTrouble.set(err)
		if restored && err == nil {
			p.log.Warn().Msg("something has deleted the mark file; made it again")
		}
	}
}

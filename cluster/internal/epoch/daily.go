package epoch

import (
	"path"
	"time"
	_ "time/tzdata" // for hosts without zone files

	"github.com/rs/zerolog"
	"golang.org/x/sync/errgroup"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/archive/grid"
	"github.com/tapedeck/tapedeck/cluster/internal/rules"
	"github.com/tapedeck/tapedeck/cluster/internal/wait"
)

const (
	// scheduleLook bounds how late a roll is if the agreed time jumps. A member wakes this often anyway.
	scheduleLook = time.Second
	// parallelRolls lets channels that share a time of day end it together.
	parallelRolls = 16
)

// Schedule checks a time of day and a zone's name, and returns them with the first roll that is due after now.
func Schedule(at, zone string, now batch.Time) (catalog.Daily, error) {
	timeOfDay, err := rules.ParseTimeOfDay(at)
	if err != nil {
		return catalog.Daily{}, err
	}
	location, err := time.LoadLocation(zone)
	// Members may differ in what these mean.
	isTheHosts := zone == "" || zone == "Local" || zone == "localtime" || path.Clean(zone) != zone
	if err != nil || isTheHosts {
		return catalog.Daily{}, fault.New(fault.Invalid,
			"%.64q is not a time zone; name one such as America/New_York, Europe/London or UTC", zone)
	}
	due := rules.NextDaily(timeOfDay, location, now.Std())
	return catalog.Daily{At: timeOfDay.String(), Zone: zone, Due: batch.Time(due.UnixNano())}, nil
}

// RollDaily is a leader's duty. It rolls each running recording whose schedule is due. The catalog alone says
// so, and thus a roll that was missed for want of a leader is made up for, once.
func (e *Epoch) RollDaily() {
	log := e.log.Sample(&zerolog.BurstSampler{Burst: 1, Period: time.Minute})
	for !e.Ended() {
		changed := e.plane.Changed.Next()
		c := e.plane.Reconciled()
		if c.Recordings.Count(catalog.HasSchedule) == 0 {
			select {
			case <-changed:
			case <-e.ctx.Done():
			}
			continue
		}
		wait.Sleep(e.ctx, e.rollWhatIsDue(c, log))
	}
}

// rollWhatIsDue returns how long the next look can wait.
func (e *Epoch) rollWhatIsDue(c *catalog.Catalog, log zerolog.Logger) time.Duration {
	now := e.owner.Clock.Now()
	nextLook := now + batch.Time(grid.Until(scheduleLook))
	var rolls errgroup.Group
	rolls.SetLimit(parallelRolls)
	for r := range c.Recordings.With(catalog.HasSchedule) {
		switch {
		case !c.Running(r):
		case !rules.IsDailyDue(r.Daily.Due.Std(), now.Std()):
			nextLook = min(nextLook, r.Daily.Due)
		default:
			rolls.Go(func() error {
				if err := e.rollAsScheduled(r, now); err != nil && !e.Ended() {
					log.Warn().Err(err).Uint64("recording", uint64(r.ID)).Msg("cannot make the daily roll yet")
				}
				return nil
			})
		}
	}
	_ = rolls.Wait()
	return time.Duration(nextLook - e.owner.Clock.Now())
}

func (e *Epoch) rollAsScheduled(r *catalog.Recording, now batch.Time) error {
	if err := r.CheckRollable(); err != nil {
		return err
	}
	next, err := Schedule(r.Daily.At, r.Daily.Zone, now)
	if err != nil {
		return err
	}
	roll := &catalog.Roll{Due: r.Daily.Due, NextDue: next.Due}
	_, err = e.Roll(e.ctx, r, catalog.Mutation{Recording: r.ID, Roll: roll})
	return err
}

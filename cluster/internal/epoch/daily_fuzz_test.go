package epoch

import (
	"path"
	"testing"
	"time"

	"github.com/tapedeck/tapedeck/archive/batch"
)

func FuzzSchedule(f *testing.F) {
	for _, zone := range []string{"America/New_York", "Pacific/Apia", "Australia/Lord_Howe", "UTC", "./localtime", "./UTC"} {
		f.Add("02:30", zone, uint32(1772953200))
	}
	f.Add("00:00", "Pacific/Apia", uint32(1325152800)) // the day before the one that it skipped
	f.Fuzz(func(t *testing.T, at, zone string, seconds uint32) {
		now := batch.Time(time.Duration(seconds) * time.Second)
		daily, err := Schedule(at, zone, now)
		if err != nil {
			return
		}
		if path.Clean(zone) != zone {
			t.Errorf("%q is a path on this host, and no name that every member knows", zone)
		}
		if wait := time.Duration(daily.Due - now); wait <= 0 || wait > 50*time.Hour {
			t.Errorf("%s in %s is due after %v", at, zone, wait)
		}
		if again, err := Schedule(daily.At, daily.Zone, daily.Due-1); err != nil || again != daily {
			t.Errorf("just before %+v, it is %+v, %v", daily, again, err)
		}
	})
}

package sandbox

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/prometheus/procfs"
)

func (c *Cluster) httpClient() *http.Client {
	return &http.Client{Transport: &http.Transport{
		TLSClientConfig:   &tls.Config{RootCAs: c.authority.pool},
		DisableKeepAlives: true,
	}}
}

// Get returns the body at a path under the process's URL. Any status but 200 is an error.
func (p *Process) Get(ctx context.Context, path string) (string, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, p.URL+path, nil)
	if err != nil {
		return "", err
	}
	response, err := p.client.Do(request)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode != http.StatusOK {
		err = fmt.Errorf("GET %s: %s: %s", path, response.Status, strings.TrimSpace(string(body)))
	}
	return string(body), err
}

// WaitReady returns once /readyz succeeds.
func (p *Process) WaitReady(ctx context.Context) error {
	return p.WaitUntil(ctx, func(ctx context.Context) error {
		_, err := p.Get(ctx, "/readyz")
		return err
	})
}

// Metrics are values by series, spelt as /metrics spells them: `name{label="value"}`.
type Metrics map[string]float64

// Metrics scrapes the process.
func (p *Process) Metrics(ctx context.Context) (Metrics, error) {
	text, err := p.Get(ctx, "/metrics")
	if err != nil {
		return nil, err
	}
	metrics := Metrics{}
	for line := range strings.Lines(text) {
		space := strings.LastIndexByte(line, ' ')
		if space < 0 || line[0] == '#' {
			continue
		}
		if metrics[line[:space]], err = strconv.ParseFloat(strings.TrimSpace(line[space:]), 64); err != nil {
			return nil, fmt.Errorf("reading the metric %s: %w", line[:space], err)
		}
	}
	return metrics, nil
}

// Sum adds up the series of one metric that have all of the given labels, each spelt `label="value"`.
func (m Metrics) Sum(name string, labels ...string) float64 {
	var sum float64
	for series, value := range m {
		metric, rest, _ := strings.Cut(series, "{")
		matches := metric == name
		for _, label := range labels {
			matches = matches && strings.Contains(","+rest, ","+label)
		}
		if matches {
			sum += value
		}
	}
	return sum
}

// Usage is what a running process has consumed since it started.
type Usage struct {
	// CPU is user and system time, in steps of 10 ms.
	CPU time.Duration
	// Memory and PeakMemory are resident bytes.
	Memory, PeakMemory uint64
}

// Usage reads the process's consumption from /proc.
func (p *Process) Usage() (Usage, error) {
	proc, err := procfs.NewProc(p.PID())
	if err != nil {
		return Usage{}, err
	}
	stat, err := proc.Stat()
	if err != nil {
		return Usage{}, err
	}
	status, err := proc.NewStatus()
	return Usage{CPU: time.Duration(stat.CPUTime() * float64(time.Second)), Memory: status.VmRSS, PeakMemory: status.VmHWM}, err
}

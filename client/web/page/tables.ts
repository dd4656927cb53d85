// The views that are one table: waits, locks, what is stuck now, and findings.

import {sourceWords} from './api';
import type {Options} from './api';
import {button, div, html, span, swatch} from './dom';
import {asItem, count, duration, percent, shellWord} from './format';
import type {Explain, Finding, LockEntry, Locks, WaitEntry, Waits} from './replies';
import {get, go, menu, toggle} from './state';
import {figure, ROWS_MAX, table, text} from './table';
import type {Column} from './table';
import {empty, MEASURE_FILTERS, quality, Query, spanOptions, toolbar} from './view';
import type {Scene, View} from './view';

const reasonColumn: Column<WaitEntry> = {
    title: 'Reason',
    value: entry => entry.reason,
    show: entry => [swatch(entry.reason), entry.reason],
    style: 'word',
};

function lockName({lock, address}: WaitEntry|LockEntry): string {
    return lock || address?.replace(/^0+/, '') || '';
}

export const waits: View = {
    name: 'waits',
    title: 'Waits',
    keys: ['wakers'],
    async show(scene) {
        const query = new Query(scene, ['event', 'type-filter']), wakers = Boolean(get('wakers'));
        const reply = await query.call<Waits>('Waits', {wakers, limit: ROWS_MAX});
        const stacksOf = ({reason, symbol}: WaitEntry) =>
            go({view: 'flame', event: 'wall', reason, search: symbol, zoom: null, focus: null});
        const columns: Column<WaitEntry>[] = [
            figure(
                'Share', entry => entry.wait_total, part => percent(part, reply.period),
                reply.period),
            figure('Waited', entry => entry.wait_total, duration),
            figure('Waits', entry => entry.waits, count),
            reasonColumn,
            text('Command', entry => entry.comm, 'word'),
            {
                ...text('Site', entry => entry.symbol, 'code'),
                show: entry =>
                    button(entry.symbol ?? '[unknown]', {class: 'link'}, () => stacksOf(entry))
            },
        ];

        if (wakers)
            columns.push(
                text('Woken by', entry => entry.waker_comm, 'word'),
                text('In', entry => entry.waker_symbol, 'code'));
        return [
            toolbar(
                toggle('Who woke them', 'wakers', 'yes', scene.signal),
                div('legend',
                    ...(reply.reasons ?? [])
                        .map(
                            ({reason, wait_total}) =>
                                span('', swatch(reason), `${reason} ${duration(wait_total)}`)))),
            reply.entries.length ?
                table(
                    'wait-order', scene.signal, columns, reply.entries,
                    {order: 'Waited', total: reply.entry_count}) :
                empty(
                    'No waits are known for this span. The filter "reason idle" shows idle threads.'),
            quality(reply),
            query.footer(['waits', ...wakers ? ['--wakers'] : []], [['event', 'wall']]),
        ];
    },
};

/** profctl's default is the kernel's locks alone, as in perf. The page adds those of programs. */
function lockTypes({about}: Scene): Options {
    const types = about.filters.find(({name}) => name === 'type-filter')?.choices ?? [];

    return get('type-filter') ?
        [] :
        [['type-filter', types.filter(type => !/:|-spin|condvar/.test(type)).join(',')]];
}

export const locks: View = {
    name: 'locks',
    title: 'Locks',
    keys: ['locks-by'],
    async show(scene) {
        const by = get('locks-by'), holders = by === 'holder';
        const query = new Query(
            scene, ['event', 'reason'], [...lockTypes(scene), ...spanOptions(scene.span)]);
        const reply =
            await query.call<Locks>('Locks', {holders, by_lock: by === 'lock', limit: ROWS_MAX});
        const columns: Column<LockEntry>[] = [
            figure('Waited', entry => entry.wait_total, duration, reply.period),
            figure('Waits', entry => entry.contended, count),
            figure('Median', entry => entry.p50, duration),
            figure('p99', entry => entry.p99, duration),
            figure('Longest', entry => entry.wait_max, duration),
            text('Type', entry => entry.type, 'word'),
            by === 'lock' ? text('Lock', lockName, 'code') :
                            text('Caller', entry => entry.caller, 'code'),
        ];

        if (holders)
            columns.push(
                text('Held by', entry => entry.holder_comm, 'word'),
                text('In', entry => entry.holder_symbol, 'code'));
        return [
            toolbar(menu(
                'A row for each', 'locks-by',
                [['', 'caller'], ['holder', 'caller and holder'], ['lock', 'lock']])),
            reply.entries.length ? table(
                                       'lock-order', scene.signal, columns, reply.entries,
                                       {order: 'Waited', total: reply.entry_count}) :
                                   empty('No lock waits are known for this span.'),
            quality(reply),
            query.footer(
                ['lock',
                 ...holders        ? ['--holders'] :
                     by === 'lock' ? ['-l'] :
                                     []]),
        ];
    },
};

function deadlock(tids: number[], entries: WaitEntry[]): HTMLElement {
    return html(
        'div', {class: 'failure', role: 'alert'}, html('b', {}, 'Deadlock'),
        ...entries.filter(entry => tids.includes(entry.tid))
            .map(
                entry =>
                    div('', `${entry.tid}:${entry.comm} has waited ${duration(entry.wait_total)} `,
                        `in ${entry.symbol}`,
                        entry.holder_tid ? ` for ${entry.holder_tid}:${entry.holder_comm}` : '')));
}

export const now: View = {
    name: 'now',
    title: 'Stuck now',
    keys: [],
    isLive: true,
    async show(scene) {
        const query = new Query(scene, ['event', 'type-filter'], []);
        const reply = await query.call<Waits>('Waits', {now: true, limit: ROWS_MAX});
        const columns: Column<WaitEntry>[] = [
            figure('For', entry => entry.wait_total, duration),
            reasonColumn,
            text(
                'Thread',
                entry => `${entry.host ? `${entry.host} ` : ''}${entry.tid}:${entry.comm}`),
            text(
                'On',
                entry => lockName(entry) +
                    (entry.holder_tid ? `, held by ${entry.holder_tid}:${entry.holder_comm}` : '')),
            text('Stack', entry => entry.stack?.join(' ← ') || entry.symbol, 'code'),
        ];

        return [
            ...(reply.deadlocks ?? [])
                .map(
                    (tids, i) => deadlock(
                        tids,
                        reply.entries.filter(entry => entry.host === reply.deadlock_hosts?.[i]))),
            reply.entries.length ? table(
                                       'now-order', scene.signal, columns, reply.entries,
                                       {order: 'For', total: reply.entry_count}) :
                                   empty('No thread is waiting now, other than idle ones.'),
            quality({...reply, samples: undefined, since: reply.until}),
            query.footer(['waits', '--now'], [['event', 'wall'], ...spanOptions(scene.span)]),
        ];
    },
};

/** Goes to what the finding's command shows. */
export function showEvidence({kind, service, command}: Finding): void {
    const option = (name: string) =>
        new RegExp(` --${name} ([-\\w@,]+)`).exec(command)?.[1] ?? null;
    const holders = command.startsWith('profctl lock'), ofService = command.includes(' --service');
    const same = ['since', 'until', 'base-since', 'base-until', 'reason', 'frames', 'pid'];

    go({
        ...Object.fromEntries(same.map(name => [name, option(name)])),
        view: kind === 'memory' ? 'memory' :
            holders             ? 'locks' :
                                  'compare',
        event: null,
        'base-build': null,
        service: ofService ? asItem(service) : null,
        'locks-by': holders ? 'holder' : null,
        'compare-by': command.includes(' -s service') ? 'service' : null,
    });
}

export const findings: View = {
    name: 'findings',
    title: 'Findings',
    keys: [],
    async show(scene) {
        const query = new Query(scene, MEASURE_FILTERS);
        const reply = await query.call<Explain>('Explain');
        const source = sourceWords({...scene.about, hosts: []}, []).map(shellWord);
        const card = (finding: Finding) => html(
            'li', {},
            div('', swatch(finding.kind), finding.host && `${finding.host}: `,
                span('summary', finding.summary), ' ',
                button('Show the evidence', {class: 'link'}, () => showEvidence(finding))),
            html('code', {class: 'dim'}, [finding.command, ...source].join(' ')));

        return [
            reply.findings.length ? html('ol', {id: 'findings'}, ...reply.findings.map(card)) :
                                    empty('There are no findings for this span.'),
            quality(reply),
            query.footer(['explain']),
        ];
    },
};

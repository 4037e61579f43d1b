<?php
// Two connections take turns. PDO prepares by the protocol and, when a statement is freed, deallocates by SQL.
$connections = [new PDO($argv[1]), new PDO($argv[1])];
$counts = [];
foreach ($connections as $owner => $pdo) {
    $counts[$owner] = $pdo->prepare("SELECT count(*) FROM items WHERE id > ? AND owner = $owner");
}
for ($round = 0; $round < 12; $round++) {
    foreach ($connections as $owner => $pdo) {
        $pdo->beginTransaction();
        for ($n = 0; $n < 3; $n++) {
            $pdo->prepare("INSERT INTO items (owner, name) VALUES ($owner, ?)")->execute(["item $n"]);
        }
        $last = $pdo->lastInsertId();
        $pdo->commit();
        $once = $pdo->query("SELECT count(*) FROM items WHERE owner = $owner AND id <= $last")->fetchColumn();
        $counts[$owner]->execute([0]);
        echo $owner, " ", $once, " ", $counts[$owner]->fetchColumn(), "\n";
    }
}

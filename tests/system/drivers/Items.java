import java.sql.Connection;
import java.sql.DriverManager;
import java.sql.PreparedStatement;
import java.sql.ResultSet;
import java.sql.SQLException;

/** Two connections take turns, long enough for the driver to switch to named statements and binary results. */
public class Items {
    public static void main(String[] args) throws SQLException {
        try (Connection first = DriverManager.getConnection(args[0]);
                Connection second = DriverManager.getConnection(args[0])) {
            for (int round = 0; round < 12; round++) {
                takeTurn(first, 0);
                takeTurn(second, 1);
            }
        }
    }

    static void takeTurn(Connection connection, int owner) throws SQLException {
        connection.setAutoCommit(false);
        try (PreparedStatement insert =
                connection.prepareStatement("INSERT INTO items (owner, name) VALUES (" + owner + ", ?)")) {
            for (int n = 0; n < 3; n++) {
                insert.setString(1, "item " + n);
                insert.addBatch();
            }
            insert.executeBatch();
        }
        connection.commit();
        int paged = count(connection, owner);
        connection.commit();
        connection.setAutoCommit(true);
        System.out.println(owner + " " + paged + " " + count(connection, owner));
    }

    static int count(Connection connection, int owner) throws SQLException {
        try (PreparedStatement select =
                connection.prepareStatement("SELECT id FROM items WHERE id > ? AND owner = " + owner)) {
            select.setFetchSize(5); // inside a transaction, this makes the driver fetch from a named portal
            select.setInt(1, 0);
            int rows = 0;
            for (ResultSet result = select.executeQuery(); result.next(); ) {
                rows++;
            }
            return rows;
        }
    }
}
